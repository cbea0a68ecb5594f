"""Runs of the plain loop on the hard jobs, each with the truth about its checkpoints."""

import os
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from random import Random
from statistics import fmean

from PIL import Image
from ruamel.yaml import YAML

from search.sweep_file.paths import built_in
from tests import support

PLAIN_TRAINER = Path(support.__file__).with_name("plain_trainer.py")
RATES = (4e-4, 8e-4, 1.6e-3, 3.2e-3)
STEPS, SAVE_EVERY = 600, 50
HARSH = {"rate": 3.2e-3, "rank": 64, "steps": 480, "save_every": 40}  # since few of the other runs ever get worse
VIEWS, SETS_OF_THE_TRUTH = 3, 12  # a set has a picture for each of a job's four prompts


def trainer_command(root, job):
    """The plain loop on a job's photos, without its recipe or its output."""
    caption = YAML().load(job.write(root))["data"].get("prompt")
    words = [sys.executable, PLAIN_TRAINER, "--model", built_in(str(job.world.model)), "--images", root / job.name]
    return [*map(str, words), *(["--caption", caption] if caption else [])]


def run_of(root, job, is_harsh=False):
    """The folder of a job's usual run, at a rate that its name chooses, or of its harsh one."""
    folder, prompts = root / f"{job.name}-{'harsh' if is_harsh else 'run'}", root / f"{job.name}.txt"
    if not (folder / "lora.safetensors").exists():
        command, world = trainer_command(root, job), job.world
        asks = job.asks * (VIEWS + SETS_OF_THE_TRUTH)
        options = f"--s {world.steps} --l {world.guidance_scale}"
        prompts.write_text("".join(f"{ask.prompt} --d {seed} {options}\n" for seed, ask in enumerate(asks)))
        flags = {"output": folder, "prompts": prompts, "rate": Random(job.name).choice(RATES)}
        flags |= {"steps": STEPS, "save_every": SAVE_EVERY} | (HARSH if is_harsh else {})
        subprocess.run([*command, *(f"--{name}={value}" for name, value in flags.items())], check=True)
    return folder


def samples_in(run):
    """Each sample's file, its step and its number."""
    for path in sorted((run / "sample").iterdir()):
        _, step, number, *_ = path.name.split("_")
        yield path, int(step.removeprefix("e")), int(number)


def truth_of(run, job):
    """Each step's share of right pictures, on seeds that no view has."""
    are_right = defaultdict(list)
    for path, step, number in samples_in(run):
        if step and number >= VIEWS * len(job.asks):
            are_right[step].append(job.is_right(Image.open(path), job.asks[number % len(job.asks)]))
    return {step: fmean(rights) for step, rights in sorted(are_right.items())}


def view_of(run, job, view, with_the_base=True):
    """The folder that the run would have left had it drawn just one set of four samples."""
    folder, count = run.with_name(f"{run.name}-{view}{'' if with_the_base else '-no-base'}"), len(job.asks)
    if not folder.exists():
        (folder / "sample").mkdir(parents=True)
        for path, step, number in samples_in(run):
            if number // count == view and (step or with_the_base):
                os.link(path, folder / "sample" / path.name.replace(f"_{number:02}_", f"_{number % count:02}_", 1))
        for weights in run.glob("*.safetensors"):
            os.link(weights, folder / weights.name)
        shutil.copytree(run / "logs", folder / "logs")
    return folder
