"""A sweep of the plain loop's command, beside one of our own trainer:
python -m benchmarks.beside.commands DIR [JOB]... --shapes FOLDER

Both go through `diffsweep run`, from `init`'s file. Its space is cut to the keys that the plain loop has, and our
trainer is given that loop's layers and start, so the two differ only in who trains and who draws the checkpoints.
"""

import shlex
import subprocess
import sys
from functools import partial
from statistics import fmean

from ruamel.yaml import YAML

from benchmarks.beside.runs import trainer_command
from benchmarks.hard.bench import Bench, measured
from benchmarks.hard.jobs import read_command_line
from benchmarks.hard.sweeps import as_exported
from search.store.files import Store
from search.store.results import Results
from search.verdict.decision import decide
from tests.support.isolation import isolate
from trainable.methods import attached
from trainable.methods.foreign_lora import attach_like, recipe_to_attach

UNSEEN = ("toybox-room-304", "shapes-few-300", "toybox-messy-300", "shapes-room-301", "toybox-words-301")
FLAGS = {"rate": "learning_rate", "batch_size": "batch_size", "rank": "lora_rank", "beta1": "beta1", "beta2": "beta2"}
PLACEHOLDERS = FLAGS | {name: name for name in ("output", "steps", "save_every", "prompts", "seed")}


def sweep_of(root, job, seed, by_the_command):
    name, content = f"{job.name}-{seed}-{'command' if by_the_command else 'own'}", YAML().load(job.write(root))
    content["space"] = {key: values for key, values in content["space"].items() if key in FLAGS.values()}
    content["train"] |= {"lora_targets": "blocks", "lora_init": "kaiming"}
    content["search"]["seed"], content["resources"] = seed, {"concurrent_trials": 1, "cpus_per_worker": 1}
    if by_the_command:
        flags = " ".join(f"--{flag} {{{key}}}" for flag, key in PLACEHOLDERS.items())
        content["trainer"] = {"command": f"{shlex.join(trainer_command(root, job))} {flags}"}
    YAML().dump(content | {"name": name}, root / f"{name}.yaml")
    with (root / f"{name}.log").open("a") as log:
        arguments = [sys.executable, "-m", "search", "run", f"{name}.yaml", "--results", "results"]
        subprocess.run(arguments, cwd=root, stdout=log, check=True)
    return Results.open(Store(root / "results" / name))


def share_right_of(bench, results, contender):
    recipe, weights = as_exported(results, contender)
    with attached(bench.warm.model, recipe_to_attach(weights, recipe), partial(attach_like, weights)) as adapter:
        adapter.load(weights)
        return bench.share_right()


def both_sweeps(root, job, seed):
    outcome, bench = {}, Bench(root, job, seed)
    for name, by_the_command in (("command", True), ("own", False)):
        results = sweep_of(root, job, seed, by_the_command)
        verdict = decide(results)
        outcome[name] = {
            "winner": share_right_of(bench, results, verdict.winner),
            "baseline": share_right_of(bench, results, verdict.baseline),
            "trainings": sum(record.images_seen for record in results.searched) / results.manifest.budget.max_images,
        }
    return outcome


def main():
    folder, cases = read_command_line(__doc__, UNSEEN, seeds=1)
    outcomes = list(measured(folder, both_sweeps, cases))
    for (job, _), outcome in zip(cases, outcomes, strict=True):
        print(f"{job.name}: command {outcome['command']['winner']:.0%}, own {outcome['own']['winner']:.0%}")
    for name in ("command", "own"):
        winner, baseline, trainings = (fmean(each[name][key] for each in outcomes) for key in outcomes[0][name])
        print(f"{name}: the winner has {winner:.0%} and the baseline {baseline:.0%}, for {trainings:.1f} trainings")


if __name__ == "__main__":
    isolate()
    main()
