"""Whether `init`'s sweep hands over right pictures in the shapes world, whose model the defaults weren't made on.

python -m benchmarks.judge.sweeps DIR SHAPES [JOB]... [--seeds N...]

SHAPES is that world's folder. Only `samples` is edited, and the winner is loaded into the stock pipeline.
"""

import argparse
import runpy
from pathlib import Path

from diffusers import StableDiffusionPipeline
from ruamel.yaml import YAML

from benchmarks.picture_quality import run_sweep
from search.planning.starter_file import write_sweep_file
from tests.support.isolation import isolate

PICTURES_A_PROMPT = 24


def write_job(root, world, model, job):
    path = root / f"{job}.yaml"
    write_sweep_file(str(model), root / job, world["photos"](job, root / job), None, None, path)
    content = YAML().load(path)
    content["samples"] = {"prompts": list(world["new_places"](job).values()), "steps": 12, "guidance_scale": 3}
    YAML().dump(content, path)


def main(root, shapes, jobs, seeds):
    world = runpy.run_path(str(shapes / "world.py"))
    for job in jobs or world["SUBJECTS"]:
        if not (root / f"{job}.yaml").exists():
            write_job(root, world, shapes / "model", job)
        for seed in seeds:
            pipeline = StableDiffusionPipeline.from_pretrained(shapes / "model")
            pipeline.set_progress_bar_config(disable=True)
            run_sweep(root, job, seed)
            pipeline.load_lora_weights(root / "results" / f"{job}-{seed}" / "best")
            shares, _ = world["quality"](pipeline, job, PICTURES_A_PROMPT)
            print(f"{job}, seed {seed}: the winner has {shares['both']:.0%} right pictures. {shares}", flush=True)


if __name__ == "__main__":
    isolate()
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("shapes", type=Path)
    parser.add_argument("jobs", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    main(given.folder.resolve(), given.shapes.resolve(), given.jobs, given.seeds)
