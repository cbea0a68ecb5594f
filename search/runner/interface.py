"""What the driver asks of a runner, which is Ray or this process, and what both say as they start."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from search.planning.plan import Plan
from search.runner.sweep import Sweep
from trainable.messages import Assumptions, Failure, JudgeJob, Judgement, Loaded

ON_THE_CPU = "No GPU was found, so this runs on the CPU, which only a small model can afford."


class Runner(Protocol):
    """Workers that hold a sweep's model, and do its jobs."""

    def train(self) -> None:
        """Runs trials until the sweep has none left."""

    def judge(self, jobs: list[JudgeJob]) -> Iterator[Judgement | Failure]:
        """Does these jobs, and yields their replies in the same order."""


StartRunner = Callable[[Sweep], AbstractContextManager[Runner]]


def what_is_loaded(plan: Plan) -> str:
    """The line for while the workers start."""
    return "Loading the judge." if plan.checkpoints_from.brings_samples else "Loading the model and encoding the data."


def welcome(sweep: Sweep, workers: Sequence[Loaded]) -> None:
    """Once the first workers are ready, stores what their judge assumes, and says that and what they encoded."""
    assumed = next((worker.assumptions for worker in workers if worker.assumptions), Assumptions())
    sweep.results.manifest.assumptions = assumed
    sweep.results.save_manifest()
    counts = [worker.encoded for worker in workers if worker.encoded is not None]
    summary = f"Encoded {sum(counts):,} images and prompts." if any(counts) else "The data was encoded already."
    warnings = dict.fromkeys(f"Warning: {warning}" for worker in workers for warning in worker.warnings)
    if lines := list(filter(None, [summary if counts else "", assumed.of_likeness, *assumed.of_prompts, *warnings])):
        sweep.observer.say("\n".join(lines))
