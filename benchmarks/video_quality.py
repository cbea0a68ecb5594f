"""Whether a sweep teaches a flow model a subject from photos, and a motion from clips, in the drawn world.

python -m benchmarks.video_quality DIR MODEL JOB... [--seed N]

MODEL is what `benchmarks.world.pretrain_wan` made. A job is one of the drawn world's, or a motion such as `left`.
Each is swept from `init`'s file, with only `samples` edited. The stock pipeline then draws the base model, and the
exported baseline and winner, on new seeds.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import fmean

import torch
from diffusers import WanPipeline

from benchmarks.hard.sweeps import trainings_in
from benchmarks.world.jobs import JOBS
from benchmarks.world.motions import FRAMES, FRAMES_A_SECOND, MOTIONS, film, motion_in
from benchmarks.world.places import SIDE
from benchmarks.world.sweeping import REPORTING_SEEDS, SAMPLING, plan_of, run_sweep, write_inits_file
from search.output.export import chosen_record, export_weights
from search.store.files import Store
from search.store.results import Results
from search.verdict.decision import decide
from tests.support.isolation import isolate
from trainable.data.clips import write_clip
from trainable.data.media import Clip


def write_job(root, model, job, motion):
    if (root / f"{job.name}.yaml").exists():
        return
    folder = root / job.name
    if motion:
        folder.mkdir(parents=True, exist_ok=True)
        for number, scene in enumerate(job.scenes()):
            clip = Clip(tuple(film(scene, motion, Random(number))), FRAMES_A_SECOND)
            write_clip(clip, folder / f"{number:02}.mov")
    else:
        job.write_photos(folder)
    write_inits_file(root, job, str(model))


def shares(model, job, motion, weights):
    """How many clips have the subject in the right place in their middle frame, and how many the motion."""
    pipeline = WanPipeline.from_pretrained(model)
    pipeline.set_progress_bar_config(disable=True)
    if weights:
        pipeline.load_lora_weights(weights)
    prompts = job.sample_prompts * (len(REPORTING_SEEDS) // len(job.sample_prompts))
    clips = pipeline(
        prompts,
        height=SIDE,
        width=SIDE,
        num_frames=FRAMES,
        num_inference_steps=SAMPLING.steps,
        guidance_scale=SAMPLING.guidance_scale,
        generator=[torch.Generator().manual_seed(seed) for seed in REPORTING_SEEDS],
        output_type="pil",
    ).frames
    right = fmean(job.is_right(clip[FRAMES // 2], prompt) for clip, prompt in zip(clips, prompts, strict=True))
    moving = f", and {fmean(motion_in(clip) == motion for clip in clips):.0%} with the motion" if motion else ""
    return f"{right:.0%} right{moving}"


def measure(root, model, job, motion, seed):
    sweep = f"{job.name}-{seed}"
    results = Results.open(Store(root / "results" / sweep))
    print(f"{sweep}: the base model has {shares(model, job, motion, None)}.")
    for name, trial in (("baseline", 0), ("winner", None)):
        record = chosen_record(results, decide(results), trial)
        [weights] = export_weights(results, record, "diffusers", root / f"{sweep}-{name}.safetensors")
        print(f"{sweep}: the {name} has {shares(model, job, motion, weights)}.")
    trainings = trainings_in(results, plan_of(root, job, f"name={sweep}", f"search.seed={seed}"))
    print(f"{sweep}: {trainings:.1f} full trainings, in {results.manifest.seconds:.0f} s.", flush=True)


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
        job = replace(JOBS["cat"], name=name) if motion else JOBS[name]
        write_job(given.root, given.model, job, motion)
        run_sweep(given.root, job.name, given.seed)
        measure(given.root, given.model, job, motion, given.seed)


if __name__ == "__main__":
    main()
