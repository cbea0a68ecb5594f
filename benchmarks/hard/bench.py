"""A job on a loaded model, for training outside a sweep and for reading the truth of any adapter."""

import json
import multiprocessing
from contextlib import contextmanager
from statistics import fmean

import torch

from search.driver import make_plan
from search.sweep_file.reader import read_sweep_file
from trainable.data.media import still_of
from trainable.evaluation.score import score
from trainable.methods import attached
from trainable.training.step import step_alone
from trainable.training.warm_model import WarmModel

# No sweep draws these. A best one is chosen on the first and measured on the second, so luck can't flatter it.
CHOOSING_SEEDS, REPORTING_SEEDS = range(1000, 1032), range(2000, 2096)


class Bench:
    """One job, with `init`'s file for it. What it measures is the model with whatever adapter that has."""

    def __init__(self, root, job, seed=0):
        self.job = job
        self.plan = make_plan(read_sweep_file(job.write(root), [f"search.seed={seed}"]), root / "results")
        self.warm = WarmModel(self.plan.setup, torch.cuda.is_available())
        self.base_losses = self.warm.reference(self.plan.recipe_with({})).held_out

    def share_right(self, seeds=REPORTING_SEEDS):
        """The share of new pictures that the world's reader takes for right."""
        asks = self.job.asks * (len(seeds) // len(self.job.asks))
        prompts, size = [ask.prompt for ask in asks], self.plan.dataset.resolution
        pictures = self.warm.cache.draw(prompts, seeds, size, self.plan.judging.sampling)
        self.warm.model.enter("training")
        return fmean(map(self.job.is_right, map(still_of, pictures), asks))

    def qualities(self):
        """What the judge gives each of a checkpoint's pictures."""
        with torch.no_grad():
            judged = self.warm.judge_for(self.plan.judging).draw_and_judge()
        self.warm.model.enter("training")
        return judged.judgement.qualities

    def score(self):
        """The paired score."""
        return score(self.warm.validate(self.plan.recipe_with({})), self.base_losses)

    @contextmanager
    def wearing(self, recipe, weights):
        """Inside it, the model has these weights."""
        with attached(self.warm.model, recipe) as adapter:
            adapter.load(weights)
            yield

    def share_right_with(self, recipe, weights, seeds=REPORTING_SEEDS):
        """The share of right pictures with these weights."""
        with self.wearing(recipe, weights):
            return self.share_right(seeds)

    def best(self, adapters):
        """The truly best of these, each a recipe and its weights."""
        return max(adapters, key=lambda adapter: self.share_right_with(*adapter, CHOOSING_SEEDS))


def train(trainer, start, end):
    """Takes a trainer from so many images to so many, at a constant rate."""
    for first in range(start, end, trainer.recipe.batch_size):
        step_alone(trainer, range(first, min(first + trainer.recipe.batch_size, end)))


def copy_of(adapter):
    """Its weights as they are now."""
    return {name: weight.clone() for name, weight in adapter.export().items()}


def measured(root, measure, cases):
    """`measure(root, job, seed)` for each case. The folder keeps each result, so the same command carries on."""
    folder = root / measure.__name__
    folder.mkdir(parents=True, exist_ok=True)
    for job, _ in cases:
        job.write(root)
    files = [folder / f"{job.name}-{seed}.json" for job, seed in cases]
    lacking = [(file, measure, root, *case) for file, case in zip(files, cases, strict=True) if not file.exists()]
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.starmap(_store, lacking, chunksize=1)
    return [json.loads(file.read_text()) for file in files]


def _store(file, measure, *arguments):
    torch.set_num_threads(1)
    file.write_text(json.dumps(measure(*arguments)))
