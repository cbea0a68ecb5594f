"""Records real learning curves of the CIFAR-10 model with the divergence detector off. Resumable: one line a run.

python -m benchmarks.curves digits    the grid on which benchmarks.search_quality chose the search's settings
python -m benchmarks.curves photos    a second grid, which only checks them
python -m benchmarks.curves fresh     the runs that benchmarks.detector judges
"""

import json
import math
import random
import sys
import tempfile
from itertools import product
from pathlib import Path

import torch
from PIL import Image

from trainable.config import Budget, DataSettings, Recipe
from trainable.data.dataset import read_dataset
from trainable.evaluation.score import score
from trainable.models.source import read_model
from trainable.training.setup import Setup
from trainable.training.step import step_alone
from trainable.training.warm_model import WarmModel

TABLES = Path(__file__).parent / "tables"
GRIDS = {  # rates, batch sizes, ranks
    "digits": ([1e-5, 4e-5, 1.5e-4, 5e-4, 1.5e-3, 3e-3, 6e-3, 1.2e-2, 3e-2, 1e-1], [2, 8], [4, 16, 64]),
    "photos": ([2e-5, 1e-4, 4e-4, 1e-3, 2e-3, 4e-3, 8e-3, 1.6e-2, 4e-2, 1.5e-1], [1, 4], [2, 8, 32]),
}


def grid(data):
    return [
        (data, {"learning_rate": rate, "batch_size": batch, "lora_rank": rank})
        for rate, batch, rank in product(*GRIDS[data])
    ]


def fresh():
    draw = random.Random(1)
    runs = []
    for number in range(36):
        optimizer = draw.choice(["adamw", "adamw", "lion", "adamw_8bit"])
        rate = 10 ** draw.uniform(-3.7, -1) / (4 if optimizer == "lion" else 1)
        recipe = {"optimizer": optimizer, "learning_rate": float(f"{rate:.2g}"), "seed": 100 + number}
        recipe |= {"batch_size": draw.choice([1, 2, 4, 8]), "lora_rank": draw.choice([4, 8, 32, 128])}
        runs.append(("photos" if number >= 24 else "digits", recipe))
    return runs


def photo_crops(folder, count=400):
    from skimage import data

    photos = [Image.fromarray(photo()) for photo in (data.astronaut, data.chelsea, data.coffee, data.rocket)]
    draw = random.Random(0)
    folder.mkdir()
    for number in range(count):
        photo, side = photos[number % len(photos)], draw.randint(64, 256)
        left, top = draw.randint(0, photo.width - side), draw.randint(0, photo.height - side)
        photo.crop((left, top, left + side, top + side)).save(folder / f"{number}.png")
    return str(folder)


def demo_bench(scratch, path="builtin:digits", max_images=128):
    model = read_model("google/ddpm-cifar10-32")
    dataset = read_dataset(DataSettings(path=path, resolution=16, validation=6), model, seed=0)
    budget = Budget(max_images=max_images, min_images=16, reduction_factor=2, validate_every=32, noise_levels=4)
    return WarmModel(Setup(model, dataset, Recipe(), budget, 0, Path(scratch, "cache")), use_gpu=False)


def record(warm, recipe):
    steps, scores, seen = [], {}, 0
    reference = warm.reference(recipe)
    with warm.training(recipe) as (_, trainer):
        for checkpoint in warm.setup.budget.checkpoints:
            while seen < checkpoint:
                examples = range(seen, min(seen + recipe.batch_size, checkpoint))
                step, seen = step_alone(trainer, examples), examples.stop
                values = (step.loss, reference.curve.relative(step.losses, step.levels), step.grad_norm)
                steps.append([seen, *(float(f"{value:.4g}") for value in values)])
            scores[seen] = round(score(warm.validate(recipe), reference.held_out), 4)
            if not math.isfinite(scores[seen]):
                break
    return {"scores": scores, "steps": steps}  # a step is: images seen, loss, relative loss, gradient norm


def read(name):
    path = TABLES / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def main(name):
    torch.set_num_threads(1)
    TABLES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        benches = {}
        for data, values in (fresh() if name == "fresh" else grid(name))[len(read(name)) :]:
            if data not in benches:
                path = photo_crops(Path(scratch, "photos")) if data == "photos" else "builtin:digits"
                benches[data] = demo_bench(scratch, path, 96 if name == "fresh" else 128)
            run = {
                "data": data,
                "recipe": values,
                **record(benches[data], Recipe(**values).resolved(int(name == "photos"))),
            }
            with (TABLES / f"{name}.jsonl").open("a") as table:
                table.write(json.dumps(run, separators=(",", ":")) + "\n")
            print(data, values, run["scores"], flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
