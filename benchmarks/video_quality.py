"""Whether a sweep teaches a flow model a subject from photos, and a motion from clips, in the drawn world.

python -m benchmarks.video_quality DIR MODEL JOB... [--seed N]

MODEL is what `benchmarks.world.pretrain_wan` made. A job is one of the drawn world's, or a motion such as `left`.
Each is swept from `init`'s file, with only `samples` edited. The stock pipeline then draws the winner on new seeds.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import fmean

import torch
from diffusers import WanPipeline
from ruamel.yaml import YAML

import search
from benchmarks.picture_quality import run_sweep, work_of
from benchmarks.world.jobs import JOBS
from benchmarks.world.motions import FRAMES, FRAMES_A_SECOND, MOTIONS, film, motion_in
from benchmarks.world.places import SIDE
from search.config.starter_file import write_sweep_file
from tests.support.isolation import isolate
from trainable.data.clips import write_clip
from trainable.data.media import Clip

STEPS, GUIDANCE = 8, 2.5
SEEDS = range(2000, 2048)


def write_job(root, model, job, motion):
    path, folder = root / f"{job.name}.yaml", root / job.name
    if path.exists():
        return
    if motion:
        folder.mkdir(parents=True, exist_ok=True)
        for number, scene in enumerate(job.scenes()):
            clip = Clip(tuple(film(scene, motion, Random(number))), FRAMES_A_SECOND)
            write_clip(clip, folder / f"{number:02}.mov")
    else:
        job.write_photos(folder)
    write_sweep_file(str(model), folder, job.prompt, None, None, path)
    content = YAML().load(path)
    content["samples"] = {"prompts": job.sample_prompts, "steps": STEPS, "guidance_scale": GUIDANCE}
    YAML().dump(content, path)


def shares(model, job, motion, weights):
    """How many clips have the subject in the right place in their middle frame, and how many the motion."""
    pipeline = WanPipeline.from_pretrained(model)
    pipeline.set_progress_bar_config(disable=True)
    if weights:
        pipeline.load_lora_weights(weights)
    prompts = job.sample_prompts * (len(SEEDS) // len(job.sample_prompts))
    options = {"height": SIDE, "width": SIDE, "num_frames": FRAMES, "num_inference_steps": STEPS, "output_type": "pil"}
    generators = [torch.Generator().manual_seed(seed) for seed in SEEDS]
    clips = pipeline(prompts, guidance_scale=GUIDANCE, generator=generators, **options).frames
    right = fmean(job.is_right(clip[FRAMES // 2], prompt) for clip, prompt in zip(clips, prompts, strict=True))
    moving = f", and {fmean(motion_in(clip) == motion for clip in clips):.0%} with the motion" if motion else ""
    return f"{right:.0%} right{moving}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("root", type=lambda name: Path(name).resolve())
    parser.add_argument("model", type=lambda name: Path(name).resolve())
    parser.add_argument("jobs", nargs="+", choices=[*JOBS, *MOTIONS])
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    isolate()
    for name in given.jobs:
        motion = name if name in MOTIONS else None
        job, sweep = replace(JOBS["cat"], name=name) if motion else JOBS[name], f"{name}-{given.seed}"
        write_job(given.root, given.model, job, motion)
        run_sweep(given.root, job, given.seed)
        winner = search.load(sweep, given.root / "results").winner
        before, after = (shares(given.model, job, motion, weights) for weights in (None, winner.weights))
        work = work_of(given.root, job, given.seed)["trainings"]
        print(f"{name}: the base model has {before}; the winner {after}; {work:.1f} trainings.", flush=True)


if __name__ == "__main__":
    main()
