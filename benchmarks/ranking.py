"""Whether `rank` picks a good one of 20 checkpoints that it didn't train, in the drawn world.

python -m benchmarks.ranking DIR design|unseen|JOB...

The checkpoints come from a plain loop of diffusers and peft, in kohya's layout. The truth about each is drawn by the
stock pipeline, which loads the file itself. DIR keeps each result, so the same command carries on.
"""

import argparse
import json
import subprocess
import sys
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from diffusers import DDPMScheduler, StableDiffusionPipeline
from diffusers.utils import convert_state_dict_to_kohya
from peft import LoraConfig, get_peft_model_state_dict
from PIL import Image
from safetensors.torch import save_file

import search
from benchmarks.world.jobs import DESIGN, JOBS, UNSEEN
from benchmarks.world.sweeping import SAMPLING, write_job
from search.sweep_file.paths import built_in
from tests.support.isolation import isolate

STEPS = np.geomspace(8, 2000, 20).round().astype(int).tolist()
STRENGTHS = (0.75, 1, 1.3)
GRID_SEEDS = 3  # for each prompt, file and strength
# The best of many is chosen on the first two, and then measured anew, or luck would flatter it.
SCREENING, CHOOSING, REPORTING = range(1000, 1024), range(1100, 1196), range(2000, 2192)
SHORTLIST = 5


def toybox():
    pipeline = StableDiffusionPipeline.from_pretrained(built_in("builtin:toybox"))
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def train(job, photos, folder):
    torch.manual_seed(0)
    pipeline, paths = toybox(), sorted(photos.glob("*.png"))
    unet, scheduler = pipeline.unet.requires_grad_(False), DDPMScheduler.from_config(pipeline.scheduler.config)
    kinds = torch.nn.Linear | torch.nn.Conv2d
    layers = [name for name, layer in unet.named_modules() if "block" in name and isinstance(layer, kinds)]
    unet.add_adapter(LoraConfig(r=16, lora_alpha=16, target_modules=layers))
    optimizer = torch.optim.AdamW([weight for weight in unet.parameters() if weight.requires_grad], 1e-3)
    with torch.no_grad():
        pixels = torch.tensor(np.stack([Image.open(path) for path in paths])).permute(0, 3, 1, 2) / 127.5 - 1
        latents = pipeline.vae.encode(pixels).latent_dist.mean * pipeline.vae.config.scaling_factor
        captions = [job.prompt or path.with_suffix(".txt").read_text().strip() for path in paths]
        texts, _ = pipeline.encode_prompt(captions, "cpu", 1, False)
    folder.mkdir(exist_ok=True)
    for step in range(1, STEPS[-1] + 1):
        batch, timesteps = torch.randint(len(paths), (4,)), torch.randint(1000, (4,))
        clean = latents[batch]
        noise = torch.randn_like(clean)
        is_velocity = scheduler.config.prediction_type == "v_prediction"
        target = scheduler.get_velocity(clean, noise, timesteps) if is_velocity else noise
        prediction = unet(scheduler.add_noise(clean, noise, timesteps), timesteps, texts[batch]).sample
        torch.nn.functional.mse_loss(prediction, target).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step in STEPS:
            weights = {f"unet.{name}": weight.half() for name, weight in get_peft_model_state_dict(unet).items()}
            save_file(convert_state_dict_to_kohya(weights), folder / f"{job.name}-step{step}.safetensors")


def share_right(pipeline, job, file, strength, seeds):
    pipeline.load_lora_weights(file, adapter_name="it")
    pipeline.set_adapters("it", strength)
    prompts = job.sample_prompts * (len(seeds) // len(job.sample_prompts))
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    options = {"num_inference_steps": SAMPLING.steps, "guidance_scale": SAMPLING.guidance_scale}
    pictures = pipeline(prompts, generator=generators, **options).images
    pipeline.unload_lora_weights()
    return fmean(map(job.is_right, pictures, prompts))


def measure(root, job):
    folder = root / f"{job.name}-checkpoints"
    write_job(root, job)
    if len(list(folder.glob("*"))) < len(STEPS):
        train(job, root / job.name, folder)
    command = [sys.executable, "-m", "search", "rank", f"{job.name}.yaml", folder.name, "--results", "results"]
    with (root / f"{job.name}.log").open("w") as log:
        subprocess.run(command, cwd=root, stdout=log, check=True)
    results = search.load(job.name, root / "results")
    winner = results.trials.set_index("trial").loc[results.winner.trial]

    pipeline, files = toybox(), [folder / f"{job.name}-step{step}.safetensors" for step in STEPS]
    screened = {cell: share_right(pipeline, job, *cell, SCREENING) for cell in product(files, STRENGTHS)}
    shortlist = sorted(screened, key=screened.get, reverse=True)[:SHORTLIST]
    best = max(shortlist, key=lambda cell: share_right(pipeline, job, *cell, CHOOSING))
    drawn = [path for path in results.folder.rglob("*.png") if "samples" in str(path.relative_to(results.folder))]
    return {
        "pick": [Path(winner.file).stem, winner.strength],
        "best": [best[0].stem, best[1]],
        "picks_share": share_right(pipeline, job, results.winner.weights, 1, REPORTING),
        "bests_share": share_right(pipeline, job, *best, REPORTING),
        "lasts_share": share_right(pipeline, job, files[-1], 1, REPORTING),
        "by_step": [round(screened[file, 1], 2) for file in files],
        "pictures": len(drawn) + 2 * len(job.sample_prompts) + 4,  # the base model's others, and those for the drift
        "grid": len(screened) * len(job.sample_prompts) * GRID_SEEDS,
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("root", type=lambda name: Path(name).resolve())
    parser.add_argument("jobs", nargs="+")
    arguments = parser.parse_args()
    isolate()
    groups = {"design": DESIGN, "unseen": UNSEEN}
    jobs = [job for name in arguments.jobs for job in groups.get(name) or [JOBS[name]]]
    arguments.root.mkdir(exist_ok=True)
    found = []
    for job in jobs:
        if not (path := arguments.root / f"{job.name}.json").exists():
            path.write_text(json.dumps(measure(arguments.root, job)))
        found.append(json.loads(path.read_text()))
        print(job.name, found[-1], flush=True)
    ratios = [each["picks_share"] / max(each["picks_share"], each["bests_share"]) for each in found]
    print(
        f"The pick has {fmean(ratios):.0%} of the best one's right pictures on average, and {min(ratios):.0%} at least."
    )
    print(f"It drew {fmean(each['pictures'] / each['grid'] for each in found):.0%} of the grid's pictures.")


if __name__ == "__main__":
    main()
