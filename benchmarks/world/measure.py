"""How far the reader and the bundled model can be trusted: python -m benchmarks.world.measure"""

from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import torch
from diffusers import StableDiffusionPipeline
from PIL import Image, ImageFilter

from benchmarks.world.captions import named_in, where
from benchmarks.world.characters import KINDS
from benchmarks.world.places import PLACES
from benchmarks.world.reading import Reading, read
from benchmarks.world.scenes import photograph, random_scene
from search.sweep_file.paths import built_in

SCENES = 100
MIDDLE = (7, 6, 25, 28)  # where the character stands


def blotched(scene, _):
    picture = photograph(scene)
    picture.paste(picture.filter(ImageFilter.GaussianBlur(1.5)).crop(MIDDLE), MIDDLE)
    return picture


def noisy(scene, _):
    pixels = np.asarray(photograph(scene)) + np.random.default_rng(0).normal(0, 50, (32, 32, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def in_two_places(scene, random):
    elsewhere = replace(scene, place=random.choice([place for place in PLACES if place != scene.place]))
    return Image.blend(photograph(scene), photograph(elsewhere), 0.5)


def measure_the_reader(vae):
    def through_the_vae(scene, _):
        pixels = torch.tensor(np.array(photograph(scene))).permute(2, 0, 1)[None] / 127.5 - 1
        return Image.fromarray(((vae(pixels).sample[0].clamp(-1, 1) + 1) * 127.5).permute(1, 2, 0).byte().numpy())

    def blurred(scene, _):
        return photograph(scene).filter(ImageFilter.GaussianBlur(1))

    for treat in (through_the_vae, blurred, blotched, noisy, in_two_places):
        random = Random(0)
        pairs = [(scene := random_scene(random), read(treat(scene, random))) for _ in range(SCENES)]
        whole = sum(seen == Reading(scene.kind, scene.identity, scene.place, scene.style) for scene, seen in pairs)
        print(f"{treat.__name__}: {whole} of {SCENES} are read as wholly right", flush=True)


def measure_the_model(pipeline):
    prompts = [f"a photo of a {kind} {where(place)}" for kind in KINDS for place in PLACES] * 10
    pictures = pipeline(prompts, num_inference_steps=8, guidance_scale=2.5, generator=torch.manual_seed(7)).images
    readings = list(map(read, pictures))
    right = sum((seen.kind, seen.place) == named_in(prompt) for seen, prompt in zip(readings, prompts, strict=True))
    [(_, commonest)] = Counter(seen.identity for seen in readings if seen.identity).most_common(1)
    print(f"{right} of {len(prompts)} pictures follow their prompt, and {commonest} show the commonest identity")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    toybox = StableDiffusionPipeline.from_pretrained(built_in("builtin:toybox"))
    measure_the_reader(toybox.vae)
    measure_the_model(toybox)
