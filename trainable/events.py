"""What a trial reports."""

import traceback
from typing import Literal

from pydantic import BaseModel

from trainable.errors import redact

Status = Literal["running", "completed", "pruned", "diverged", "out_of_memory", "failed", "interrupted"]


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

    def best_score_by(self, images: int) -> float | None:
        """The result that the trial would have had if stopped at `images`; None if it wasn't scored that far."""
        if not self.evaluations or self.evaluations[-1].images < images:
            return None
        return min((evaluation.score for evaluation in self.evaluations if evaluation.images <= images), default=None)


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
