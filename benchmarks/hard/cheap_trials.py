"""How well a cheap trial of one key foretells a whole one: python -m benchmarks.hard.cheap_trials DIR --shapes FOLDER

A leader is trained at a good rate. Each change to it is then tried as a whole trial, whose right pictures are the
truth, as a short run from the start, and as a fork that changes the key only for the end of the leader's run.
"""

import tempfile
from pathlib import Path
from statistics import fmean

import torch
from scipy.stats import spearmanr

from benchmarks.hard.bench import Bench, copy_of, measured, train
from benchmarks.hard.jobs import DESIGN, read_command_line
from search.strategy.scaling import rate_like
from tests.support.isolation import isolate
from trainable.formats.low_rank import cut_to_rank
from trainable.messages import Progress
from trainable.training.checkpoint import restore_checkpoint, save_checkpoint
from trainable.training.divergence import Detector

LEADER = {"learning_rate": 6e-4, "lora_rank": 64}
CHANGES = {
    "batch": {"batch_size": 8},
    "betas": {"beta1": 0.85, "beta2": 0.98},
    "rank": {"lora_rank": 16},
    "targets": {"lora_targets": "attention+ff"},
    "ignored": {"background": "ignored"},
    "tinted": {"background": "tinted"},
}
SHORT_RUNS, FORKS, LENGTH = (176, 272, 536), (1064, 1328), 1600
CUTS = (16, 4)


def glance(bench):
    """What a sweep can see of the model as it stands."""
    return {"quality": fmean(bench.qualities()), "score": bench.score()}


def at_rank(weights, rank):
    cut = cut_to_rank({name: weight.numpy() for name, weight in weights.items()}, rank)
    return {name: torch.from_numpy(array) for name, array in cut.tensors.items()}


def whole_trial(bench, recipe, folder=None):
    """Its glances by images, its truth, and its weights. With a folder, it leaves checkpoints there to fork from."""
    seen, weights, done = {}, {}, 0
    with bench.warm.training(recipe) as (adapter, trainer):
        for images in (*SHORT_RUNS, *FORKS, LENGTH):
            train(trainer, done, done := images)
            weights[images] = copy_of(adapter)
            if images not in FORKS:
                seen[images] = glance(bench)
            elif folder:
                save_checkpoint(folder / str(images), trainer, Detector(), Progress())
        return seen | {"truth": bench.share_right()}, weights


def fork(bench, recipe, leader, start, weights, folder):
    """The leader from so many images on, under another recipe. Its optimizer carries on if the shapes allow."""
    with bench.warm.training(recipe) as (adapter, trainer):
        if (recipe.lora_rank, recipe.lora_targets) == (leader.lora_rank, leader.lora_targets):
            restore_checkpoint(folder / str(start), trainer)
            for group in trainer.optimizer.param_groups:
                group.update(peak_lr=recipe.learning_rate, betas=recipe.betas)
        else:
            adapter.load(at_rank(weights, recipe.lora_rank))
        train(trainer, start, LENGTH)
        return glance(bench) | {"truth": bench.share_right()}


def cheap_trials(root, job, seed):
    bench = Bench(root, job, seed)
    leader = bench.plan.recipe_with(LEADER)
    with tempfile.TemporaryDirectory() as scratch:
        of_the_leader, weights = whole_trial(bench, leader, Path(scratch))
        outcome = {"leader": of_the_leader}
        for name, values in CHANGES.items():
            recipe = bench.plan.recipe_with(LEADER | values)
            recipe = recipe.model_copy(update={"learning_rate": rate_like(leader, recipe)})
            outcome[name], _ = whole_trial(bench, recipe)
            for start in FORKS:
                outcome[name][f"fork {start}"] = fork(bench, recipe, leader, start, weights[start], Path(scratch))
    for rank in CUTS:
        with bench.wearing(bench.plan.recipe_with({"lora_rank": rank}), at_rank(weights[LENGTH], rank)):
            outcome["leader"][f"cut {rank}"] = bench.share_right()
    return outcome


def report(outcomes):
    def gains(read):
        return [read(outcome[name], outcome["leader"]) for outcome in outcomes for name in CHANGES]

    truth = gains(lambda own, leader: own["truth"] - leader["truth"])
    print(f"The leaders have {fmean(outcome['leader']['truth'] for outcome in outcomes):.0%} right pictures.")
    for number, name in enumerate(CHANGES):
        print(f"{name}: a whole trial gains {fmean(truth[number :: len(CHANGES)]):+.0%}")
    for rank in CUTS:
        gain = fmean(outcome["leader"][f"cut {rank}"] - outcome["leader"]["truth"] for outcome in outcomes)
        print(f"Cutting the leader to rank {rank} gains {gain:+.0%}")

    def agreement(key, leaders_key):
        by_quality = gains(lambda own, leader: own[key]["quality"] / leader[leaders_key]["quality"])
        by_score = gains(lambda own, leader: leader[leaders_key]["score"] - own[key]["score"])
        of_quality, of_score = (spearmanr(values, truth).statistic for values in (by_quality, by_score))
        return f"agrees with the truth by {of_quality:.2f} in quality, and by {of_score:.2f} in score."

    for images in (*SHORT_RUNS, LENGTH):
        print(f"A run of {images} images {agreement(str(images), str(images))}")
    for start in FORKS:
        print(f"A fork for {LENGTH - start} images {agreement(f'fork {start}', str(LENGTH))}")


if __name__ == "__main__":
    isolate()
    folder, cases = read_command_line(__doc__, DESIGN, seeds=1)
    report(measured(folder, cheap_trials, cases))
