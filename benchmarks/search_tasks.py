"""Sweeps with every recipe of their grids trained, for searches to be replayed on.

python -m benchmarks.search_tasks [NAME...]    records what is missing, a task to a core: 5 to 20 minutes each

The search is designed on DESIGN, and run on UNSEEN only for its final figures.
"""

import json
import multiprocessing
import random
import sys
import tempfile
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from PIL import Image

from benchmarks.world.jobs import JOBS

TABLES = Path(__file__).parent / "tables" / "tasks"
DDPM = {"model": "google/ddpm-cifar10-32", "search": {"max_images": 128, "min_images": 32, "validate_every": 32}}


@dataclass(frozen=True)
class Task:
    name: str
    data: str  # one of the drawn world's jobs, or of `IMAGES`
    rates: list[float]
    choices: dict[str, list]
    train: dict = field(default_factory=dict)  # the baseline, beside the usual rate and the first of each choice
    objective: str = "loss"
    resolution: int | None = None

    @property
    def grid(self):
        keys = ["learning_rate", *self.choices]
        return [dict(zip(keys, each, strict=True)) for each in product(self.rates, *self.choices.values())]

    @property
    def baseline(self):
        """On the grid, as near as it has to the usual rate."""
        usual = {"learning_rate": 1e-4} | self.train
        rate = min(self.rates, key=lambda rate: abs(rate - usual["learning_rate"]))
        return {key: values[0] for key, values in self.choices.items()} | usual | {"learning_rate": rate}

    def sweep(self, scratch):
        """As a user would write it."""
        rates = {"learning_rate": {"loguniform": [self.rates[0], self.rates[-1]]}}
        sweep = {"name": self.name, "train": self.baseline, "space": rates | self.choices}
        folder = Path(scratch, self.data)
        if self.data in IMAGES:
            data = {"path": IMAGES[self.data](folder), "resolution": self.resolution or 16, "validation": 6}
            return sweep | DDPM | {"data": data}
        job = JOBS[self.data]
        job.write_photos(folder)
        data = {"path": str(folder), "prompt": job.prompt, "resolution": self.resolution}
        data["validation"] = min(4, job.photos // 3)
        if self.objective == "loss" and job.photos < 12:  # too few to spare any, so it is scored on eight more
            replace(job, name="more", photos=8).write_photos(Path(scratch, "more"))
            data["validation"] = str(Path(scratch, "more"))
        if word := self.train.get("placeholder_token"):  # for the kind too: no word can tell this model a colour
            for caption in folder.glob("*.txt"):
                caption.write_text(caption.read_text().replace(f"sks {job.kind}", word))
        search = {"max_images": 256} if self.objective == "loss" else {"max_images": 768, "reduction_factor": 3}
        return sweep | {
            "model": "builtin:toybox",
            "data": data,
            "search": search | {"objective": self.objective},
            "samples": {"prompts": job.sample_prompts, "steps": 8, "guidance_scale": 2.5},
        }

    def read(self):
        """What all its trials share, and then each of them."""
        path = TABLES / f"{self.name}.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def missing(self):
        recorded = [run["recipe"] for run in self.read()[1:]]
        return [values for values in self.grid if values not in recorded]


@dataclass(frozen=True)
class StarterTask(Task):
    """A task with the baseline, the length and the data section that `init` gives the bundled model."""

    objective: str = "pictures"

    def sweep(self, scratch):
        sweep = super().sweep(scratch)
        sweep["data"]["validation"] = 0
        sweep["search"]["max_images"] = 1600
        return sweep


def crops(folder, pictures, count, sides):
    draw = random.Random(0)
    folder.mkdir()
    for number in range(count):
        picture, side = Image.fromarray(pictures[number % len(pictures)]), draw.randint(*sides)
        left, top = draw.randint(0, picture.width - side), draw.randint(0, picture.height - side)
        picture.crop((left, top, left + side, top + side)).save(folder / f"{number}.png")
    return str(folder)


def from_scikit_image(names, count, sides):
    def write(folder):
        from skimage import data

        return crops(folder, [getattr(data, name)() for name in names], count, sides)

    return write


IMAGES = {
    "digits": lambda _: "builtin:digits",
    "photos": from_scikit_image(("astronaut", "chelsea", "coffee", "rocket"), 400, (64, 256)),
    "print": from_scikit_image(("page", "text"), 24, (24, 48)),
    "cells": from_scikit_image(("immunohistochemistry",), 60, (32, 128)),
    "stars": from_scikit_image(("hubble_deep_field",), 30, (32, 96)),
    "textures": from_scikit_image(("brick", "grass", "gravel"), 200, (24, 64)),
}


def doublings(lowest):
    """With a longer first step, since the lowest rates learn little and cost the most to record."""
    return [float(f"{lowest * 2**step:.3g}") for step in (0, *range(2, 9))]


TOKEN = {"method": "textual_inversion", "placeholder_token": "<it>", "initializer_token": "cat", "learning_rate": 5e-4}
BY_TARGETS = {"lora_rank": [4, 32], "lora_targets": ["attention", "all"]}
BY_RANK = {"lora_rank": [2, 8, 32, 128]}
BY_SCHEDULE = {"batch_size": [4, 8], "lr_scheduler": ["constant", "cosine"]}
USUAL = {"learning_rate": 2e-4, "batch_size": 4, "lora_rank": 16, "lora_targets": "blocks", "lora_init": "kaiming"}
USUAL_RATES = [1e-4, 2e-4, 4e-4, 8e-4, 1.6e-3, 3.2e-3, 6.4e-3]
LION = {"optimizer": "lion", "learning_rate": 3e-5}

DESIGN = (
    Task(
        "digits",
        "digits",
        [1e-5, 4e-5, 1.5e-4, 5e-4, 1.5e-3, 3e-3, 6e-3, 1.2e-2, 3e-2, 1e-1],
        {"batch_size": [2, 8], "lora_rank": [4, 16, 64]},
    ),
    Task(
        "photos",
        "photos",
        [2e-5, 1e-4, 4e-4, 1e-3, 2e-3, 4e-3, 8e-3, 1.6e-2, 4e-2, 1.5e-1],
        {"batch_size": [1, 4], "lora_rank": [2, 8, 32]},
        {"seed": 1},
    ),
    Task("cat", "cat", doublings(2e-4), BY_TARGETS, {"batch_size": 8}, "pictures"),
    Task("robot", "robot", doublings(3e-5), BY_RANK, LION | {"lora_targets": "all", "batch_size": 8}),
    Task("bird", "bird", doublings(1.25e-4), BY_SCHEDULE, TOKEN),
    Task("sepia", "sepia", doublings(1e-4), BY_TARGETS, {"batch_size": 4}),
    Task("print", "print", doublings(3e-5), {"lora_rank": [4, 64], "batch_size": [4, 8]}, LION),
    Task("textures", "textures", doublings(1e-4), BY_TARGETS, {"batch_size": 4}),
    Task("bunny", "bunny", doublings(1e-4), BY_TARGETS, {"batch_size": 8}, "pictures"),
    Task("fish", "fish", doublings(2e-4), BY_RANK, {"lora_targets": "all", "batch_size": 8}),
    Task("ghost", "ghost", doublings(1.25e-4), BY_SCHEDULE, TOKEN),
    Task("cyanotype", "cyanotype", doublings(3e-5), BY_TARGETS, LION | {"batch_size": 8}, "pictures"),
    StarterTask("chick", "chick", USUAL_RATES, {"lora_rank": [16, 64], "lora_targets": ["blocks", "all"]}, USUAL),
    StarterTask("leveret", "leveret", USUAL_RATES, {"lora_rank": [16, 64]}, USUAL | {"lora_targets": "all"}),
)
UNSEEN = (
    StarterTask("tabby", "tabby", USUAL_RATES, {"lora_rank": [4, 16, 64]}, USUAL),
    StarterTask("wraith", "wraith", USUAL_RATES, {"batch_size": [4, 8], "lora_rank": [16, 64]}, USUAL),
    StarterTask(
        "rose", "rose", USUAL_RATES, {"lora_rank": [16, 64], "lora_targets": ["attention+ff", "blocks"]}, USUAL
    ),
    Task("cells", "cells", doublings(1e-4), {"batch_size": [2, 8], "lora_rank": [4, 16]}, {"lora_targets": "all"}),
    Task("stars", "stars", doublings(3e-5), {"lora_rank": [8, 32], "beta1": [0.9, 0.8]}, LION | {"batch_size": 4}),
    Task("moss", "moss", doublings(1e-4), {"batch_size": [4, 8], "lora_rank": [4, 16, 64]}, USUAL),
)
# Whether a recipe that is found on smaller pictures carries over.
_FEWER = {"batch_size": [8], "lora_rank": [4, 16, 64]}
SMALLER = {
    "digits": replace(DESIGN[0], name="digits-small", resolution=8, rates=DESIGN[0].rates[3:8], choices=_FEWER),
    "sepia": replace(DESIGN[5], name="sepia-small", resolution=16, rates=DESIGN[5].rates[3:]),
}
TASKS = {task.name: task for task in (*DESIGN, *UNSEEN, *SMALLER.values())}


def shared_facts(plan):
    """`look` is the work of one checkpoint, in images trained, and `final_round` the most for that, in trainings."""
    from search.strategy.work import Work

    work, first = Work(plan), plan.budget.checkpoints[0]
    return {
        "budget": plan.budget.model_dump(),
        "look": round(work.up_to(first) - first, 1),
        "final_round": round(work.final_round / work.full_training, 2),
    }


def record(task):
    import torch

    from search.driver import make_plan
    from search.sweep_file.reader import read_sweep_file
    from tests.support.plans import finish
    from trainable.runtime.worker import Worker

    torch.set_num_threads(1)
    TABLES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, (TABLES / f"{task.name}.jsonl").open("a", buffering=1) as table:
        Path(scratch, "sweep.yaml").write_text(json.dumps(task.sweep(scratch)))
        plan = make_plan(read_sweep_file(Path(scratch, "sweep.yaml"), ()), Path(scratch, "results"))
        if not task.read():
            print(json.dumps(shared_facts(plan)), file=table)
        worker = Worker(plan.setup, use_gpu=False)
        for values in task.missing():
            with tempfile.TemporaryDirectory() as folder:
                progress = finish(worker, plan.recipe_with(values), Path(folder))
            costs = {images: round(cost, 4) for images, cost in progress.costs.items()}
            diverged_at = progress.images_seen if progress.status == "diverged" else None
            run = {"recipe": values, "costs": costs, "diverged_at": diverged_at}
            if judgements := progress.judgements:
                run["qualities"] = {
                    images: [round(quality, 2) for quality in judgement.qualities]
                    for images, judgement in judgements.items()
                }
            print(json.dumps(run), file=table)
            print(task.name, values, costs, diverged_at, f"{progress.seconds:.1f} s", flush=True)


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.map(record, [TASKS[name] for name in sys.argv[1:] or TASKS if TASKS[name].missing()], chunksize=1)
