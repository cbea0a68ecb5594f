"""What passes between the driver and a worker: the jobs, and their replies."""

import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from trainable.config import Recipe
from trainable.errors import redact

CHECKPOINT_FILE = "checkpoint.safetensors"
SAMPLES_FOLDER = "samples"

Status = Literal["running", "completed", "pruned", "diverged", "out_of_memory", "failed", "interrupted"]
UNFINISHED = ("running", "interrupted")
SCORED = ("completed", "pruned", *UNFINISHED)  # one that diverged or failed has no score, whatever it reached


@dataclass(frozen=True)
class Train:
    """Train this trial up to its next checkpoint, from wherever it stands."""

    recipe: Recipe
    folder: Path


@dataclass(frozen=True)
class Inspect:
    """Draw samples with the adapter in `folder`, or with the base model if there is no recipe, and measure it."""

    recipe: Recipe | None
    folder: Path
    prompts: tuple[str, ...]  # one a sample
    steps: int
    likeness_model: str | None


class CurvePoint(BaseModel):
    """The mean of a few training steps."""

    images: int
    train_loss: float
    grad_norm: float
    learning_rate: float


class Evaluation(BaseModel):
    images: int
    score: float
    val_loss: float
    losses: list[list[float]]  # a row for each held-out image and noise, a column for each noise level


class Progress(BaseModel):
    """A trial's whole history. Each report replaces the one before, so a lost or repeated report does no harm."""

    status: Status = "running"
    reason: str = ""
    images_seen: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    base_losses: list[list[float]] = []
    evaluations: list[Evaluation] = []
    curve: list[CurvePoint] = []

    @property
    def best(self) -> Evaluation | None:
        return min(self.evaluations, key=lambda evaluation: evaluation.score, default=None)


class Inspection(BaseModel):
    """What a loss can't show about a finalist."""

    drift: float | None = None
    likeness: float | None = None
    copying: float | None = None


class Failure(BaseModel):
    """A job that gave no answer. `lost` means that its worker died, through no fault of the job's that we know."""

    status: Literal["failed", "out_of_memory", "lost"]
    reason: str
    traceback: str = ""

    @classmethod
    def of(cls, error: BaseException, status: Literal["failed", "lost"] = "failed") -> "Failure":
        summary = traceback.format_exception_only(error)[-1].strip().splitlines()[-1]
        return cls(
            status=status, reason=redact(summary[:500]), traceback=redact("".join(traceback.format_exception(error)))
        )

    @classmethod
    def out_of_memory(cls) -> "Failure":
        remedy = "Turn on gradient_checkpointing or mixed_precision, or lower the resolution or the rank."
        return cls(status="out_of_memory", reason=f"Not even one image at a time fits in memory. {remedy}")
