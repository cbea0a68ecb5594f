"""Makes pictures with their truth, on which `benchmarks.judge.drawn` scores a judge.

python -m benchmarks.judge.make_sets DIR SEED [--shapes FOLDER]

Each seed invents other subjects, so design on some seeds and keep a new one for the final figures. The world is the
bundled model's, or with --shapes the one in that folder. A set takes about a minute, and is a folder of:

- photos/, with a folder for each subject that is named by its caption, or with a caption beside each photo;
- base.png and each rateR-stepS.png, a strip of pictures on the same prompts and seeds: the base model's, and those of
  the checkpoints of a plain peft loop, from too little training to too much;
- truth.json, with the prompts, and for each strip a digit a picture: whether it has the subject right, whether it
  shows the place that was asked for, and whether it is no copy of a photo. The world's reader gives those.
"""

import argparse
import json
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from diffusers import DDPMScheduler, StableDiffusionPipeline
from peft import LoraConfig
from PIL import Image, ImageOps

from benchmarks.worlds import Look, Shapes, Toybox, invent_looks

# For each job, the photos of a subject and the places that they show.
JOBS = {
    "one-place": (6, 1),
    "two-places": (10, 2),
    "captioned": (9, 2),
    "style": (24, 2),
    "pair": (6, 1),  # two subjects of different kinds
    "twins": (6, 1),  # two of one kind
    "bystander": (8, 1),  # one prompt leaves the subject out
    "few": (3, 1),  # so that a long run copies them; one prompt asks for their place
}
RATES, STEPS = (2e-4, 8e-4, 3e-3), (50, 130, 400)
PICTURES, BATCH = 40, 4
COPY = 0.06  # the root mean square difference from a photo, from black to white, under which a picture is a copy


class Ask(NamedTuple):
    """One prompt: a kind in a place, which should have the look if its trigger word is there, and else lack it."""

    look: Look
    kind: str
    place: str
    names_it: bool = True


def asks_of(world, job, looks, homes, random):
    """Four prompts, for places that no photo shows."""
    places = random.sample([place for place in world.places if place not in homes], 4)
    kinds = random.sample(world.kinds, 4)
    asks = [Ask(look, look.kind or kind, place) for look, kind, place in zip(cycle(looks), kinds, places)]
    if job == "bystander":
        another = next(kind for kind in kinds if kind != looks[0].kind)
        asks[-1] = asks[-1]._replace(kind=another, names_it=False)
    if job == "few":
        asks[-1] = asks[-1]._replace(place=homes[0])
    return asks


def take_photos(world, job, looks, homes, random, folder):
    """Writes the photos, and returns each with its caption."""
    photos = []
    for look in looks:
        for number, place in enumerate(islice(cycle(homes), JOBS[job][0])):
            kind = look.kind or random.choice(world.kinds)
            has_a_caption = job in ("captioned", "style")
            caption = world.prompt(look.trigger, kind, place if has_a_caption else None)
            path = folder / ("" if has_a_caption else f"1_{caption}") / f"{number:02}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            photo = world.photograph(look, kind, place, random)
            photo.save(path)
            if has_a_caption:
                path.with_suffix(".txt").write_text(caption)
            photos.append((photo, caption))
    return photos


def checkpoints(pipeline, photos, rate):
    """Trains a LoRA on the pipeline, and yields at each of STEPS."""
    torch.manual_seed(0)
    unet, scheduler = pipeline.unet.requires_grad_(False), DDPMScheduler.from_config(pipeline.scheduler.config)
    kinds = torch.nn.Linear | torch.nn.Conv2d
    layers = [name for name, layer in unet.named_modules() if "block" in name and isinstance(layer, kinds)]
    unet.add_adapter(LoraConfig(r=16, lora_alpha=16, target_modules=layers))
    optimizer = torch.optim.AdamW([weight for weight in unet.parameters() if weight.requires_grad], rate, foreach=True)
    with torch.no_grad():
        pixels = torch.tensor(np.stack([photo for photo, _ in photos])).permute(0, 3, 1, 2) / 127.5 - 1
        latents = pipeline.vae.encode(pixels).latent_dist.mean * pipeline.vae.config.scaling_factor
        texts, _ = pipeline.encode_prompt([caption for _, caption in photos], "cpu", 1, False)
    for step in range(1, STEPS[-1] + 1):
        batch, timesteps = torch.randint(len(photos), (BATCH,)), torch.randint(1000, (BATCH,))
        clean = latents[batch]
        noise = torch.randn_like(clean)
        prediction = unet(scheduler.add_noise(clean, noise, timesteps), timesteps, texts[batch]).sample
        torch.nn.functional.mse_loss(prediction, scheduler.get_velocity(clean, noise, timesteps)).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step in STEPS:
            yield step


def truth_of(world, picture, ask, photos):
    seen = world.read(picture, ask.look)
    views = [np.asarray(view, float) / 255 for photo, _ in photos for view in (photo, ImageOps.mirror(photo))]
    difference = min(np.square(view - np.asarray(picture) / 255).mean() ** 0.5 for view in views)
    return {
        "subject": seen.kind == ask.kind and seen.has_the_look == ask.names_it,
        "place": seen.place == ask.place,
        "original": difference > COPY,
    }


def make_set(world, job, seed, folder):
    random = Random(f"{world.name} {job} {seed}")
    looks, homes = invent_looks(world, job, random), random.sample(world.places, JOBS[job][1])
    photos = take_photos(world, job, looks, homes, random, folder / "photos")
    asks = list(islice(cycle(asks_of(world, job, looks, homes, random)), PICTURES))
    prompts = [world.prompt(ask.look.trigger if ask.names_it else None, ask.kind, ask.place) for ask in asks]
    truths = {}

    def load():
        pipeline = StableDiffusionPipeline.from_pretrained(world.model)
        pipeline.set_progress_bar_config(disable=True)
        return pipeline

    def draw(pipeline, name):
        options = {"num_inference_steps": world.steps, "guidance_scale": world.guidance_scale}
        pictures = pipeline(prompts, generator=torch.Generator().manual_seed(seed), **options).images
        Image.fromarray(np.hstack(pictures)).save(folder / f"{name}.png")
        rows = [truth_of(world, picture, ask, photos) for picture, ask in zip(pictures, asks, strict=True)]
        truths[name] = {part: "".join(str(int(row[part])) for row in rows) for part in rows[0]}

    draw(load(), "base")
    for rate in RATES:
        pipeline = load()
        for step in checkpoints(pipeline, photos, rate):
            draw(pipeline, f"rate{rate}-step{step}")
    (folder / "truth.json").write_text(json.dumps({"prompts": prompts, "adapters": truths}, indent=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("seed", type=int)
    parser.add_argument("--shapes", type=Path)
    given = parser.parse_args()
    chosen = Shapes(given.shapes) if given.shapes else Toybox()
    for name in JOBS:
        if not (given.folder / f"{chosen.name}-{name}-{given.seed}" / "truth.json").exists():
            make_set(chosen, name, given.seed, given.folder / f"{chosen.name}-{name}-{given.seed}")
