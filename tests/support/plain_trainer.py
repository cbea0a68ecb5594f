"""Another trainer: a plain loop of diffusers and peft for Stable Diffusion, which writes any trainer's layout.

It imports nothing of diffsweep's. Its prompts are kohya's lines, such as `a cat --d 1 --s 8 --l 2.5`.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import torch
from diffusers import DDPMScheduler, StableDiffusionPipeline
from diffusers.utils import convert_state_dict_to_kohya
from peft import LoraConfig, get_peft_model_state_dict
from PIL import Image
from trainer_layouts import LAYOUTS


def read_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "images", "output", "prompts"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--caption", help="for images with no .txt file, unless their folder is named like 1_a cat")
    parser.add_argument("--layout", choices=LAYOUTS, default="kohya")
    numbers = {"steps": 400, "save_every": 100, "batch_size": 4, "rank": 16, "seed": 0}
    for name, default in (numbers | {"rate": 1e-4, "beta1": 0.9, "beta2": 0.999}).items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    return parser.parse_args()


def caption_of(path, usual):
    text = path.with_suffix(".txt")
    return text.read_text().strip() if text.exists() else usual or path.parent.name.partition("_")[2]


def draw(pipeline, lines):
    options = [dict(re.findall(r" --(\w+) (\S+)", line)) for line in lines]
    return pipeline(
        [line.partition(" --")[0] for line in lines],
        generator=[torch.Generator().manual_seed(int(each.get("d", 0))) for each in options],
        num_inference_steps=int(options[0].get("s", 8)),
        guidance_scale=float(options[0].get("l", 2.5)),
    ).images


def weights_of(unet):
    weights = {f"unet.{name}": weight for name, weight in get_peft_model_state_dict(unet).items()}
    return {name: weight.numpy() for name, weight in convert_state_dict_to_kohya(weights).items()}


def main():
    given = read_arguments()
    torch.manual_seed(given.seed)
    layout, lines = LAYOUTS[given.layout](given.output), given.prompts.read_text().splitlines()
    pipeline, paths = StableDiffusionPipeline.from_pretrained(given.model), sorted(given.images.rglob("*.png"))
    pipeline.set_progress_bar_config(disable=True)
    unet, scheduler = pipeline.unet.requires_grad_(False), DDPMScheduler.from_config(pipeline.scheduler.config)
    kinds = torch.nn.Linear | torch.nn.Conv2d
    layers = [name for name, layer in unet.named_modules() if "block" in name and isinstance(layer, kinds)]
    unet.add_adapter(LoraConfig(r=given.rank, lora_alpha=given.rank, target_modules=layers))
    trained = [weight for weight in unet.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, given.rate, (given.beta1, given.beta2))
    with torch.no_grad():
        pixels = torch.tensor(np.stack([Image.open(path) for path in paths])).permute(0, 3, 1, 2) / 127.5 - 1
        latents = pipeline.vae.encode(pixels).latent_dist.mean * pipeline.vae.config.scaling_factor
        texts, _ = pipeline.encode_prompt([caption_of(path, given.caption) for path in paths], "cpu", 1, False)

    layout.draw(0, draw(pipeline, lines))
    for step in range(1, given.steps + 1):
        batch, timesteps = torch.randint(len(paths), (given.batch_size,)), torch.randint(1000, (given.batch_size,))
        clean = latents[batch]
        noise = torch.randn_like(clean)
        is_velocity = scheduler.config.prediction_type == "v_prediction"
        target = scheduler.get_velocity(clean, noise, timesteps) if is_velocity else noise
        prediction = unet(scheduler.add_noise(clean, noise, timesteps), timesteps, texts[batch]).sample
        loss = torch.nn.functional.mse_loss(prediction, target)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        layout.log(step, loss.item())
        if step % given.save_every == 0:
            layout.draw(step, draw(pipeline, lines))
            layout.save(step, weights_of(unet), is_final=step == given.steps)


if __name__ == "__main__":
    main()
