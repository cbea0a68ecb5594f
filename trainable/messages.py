"""What passes between the driver and a worker: the jobs, and their replies."""

import traceback
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from trainable.config import Recipe
from trainable.errors import redact

CHECKPOINT_FILE = "checkpoint.safetensors"
SAMPLES_FOLDER = "samples"
PHOTOS_FOLDER, PHOTOS_SHOWN = "photos", 8
JUDGED_LEVELS = (0.6, 0.8)  # of noise, at which the prompt decides what a picture shows

Status = Literal["running", "completed", "pruned", "diverged", "out_of_memory", "failed", "interrupted"]
UNFINISHED = ("running", "interrupted")
SCORED = ("completed", "pruned", *UNFINISHED)  # one that diverged or failed has no score, whatever it reached


@dataclass(frozen=True)
class Train:
    """Train this trial up to its next checkpoint, from wherever it stands."""

    recipe: Recipe
    folder: Path


@dataclass(frozen=True)
class Sampling:
    """What the pipeline is asked for. None leaves its default."""

    steps: int
    guidance_scale: float | None = None
    negative_prompt: str | None = None


@dataclass(frozen=True)
class Judging:
    """How trials are judged by their pictures."""

    prompts: tuple[str, ...]  # one a picture
    rivals: tuple[tuple[str, ...], ...]  # for each picture, the prompts that must fit it less well than its own
    sampling: Sampling
    likeness_model: str
    prompt_model: str | None  # None asks the base model
    function: str | None  # a user's own judge, as module:function
    function_folders: tuple[Path, ...]  # where its module is looked for
    has_targets: bool = False  # whether each picture starts from a held-out one, and should come out like its target


@dataclass(frozen=True)
class Inspect:
    """Draw samples with the adapter in `folder`, or with the base model if there is no recipe, and measure it."""

    recipe: Recipe | None
    folder: Path
    prompts: tuple[str, ...]  # one a sample
    sampling: Sampling
    likeness_model: str | None
    quality: "Quality | None" = None  # that the trial's own samples had, where pictures are judged
    strengths: tuple[float, ...] = ()  # that may do better
    max_drift: float | None = None


@dataclass(frozen=True)
class Loaded:
    """What a worker has to say once it is ready."""

    encoded: int
    warnings: tuple[str, ...] = ()


class CurvePoint(BaseModel):
    """The mean of a few training steps."""

    images: int
    train_loss: float
    grad_norm: float
    learning_rate: float


class Quality(BaseModel):
    """What a judge made of some pictures. Higher is better, but for `copying`."""

    pictures: list[float]
    likeness: float | None = None
    prompt_following: float | None = None
    copying: float | None = None

    @property
    def mean(self) -> float:
        return fmean(self.pictures)


class Evaluation(BaseModel):
    images: int
    score: float
    val_loss: float
    losses: list[list[float]]  # a row for each held-out image and noise, a column for each noise level
    quality: Quality | None = None

    @property
    def value(self) -> float:
        """In the terms of the objective that decides."""
        return self.quality.mean if self.quality else self.score


class Progress(BaseModel):
    """A trial's whole history. Each report replaces the one before, so a lost or repeated report does no harm."""

    status: Status = "running"
    reason: str = ""
    images_seen: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    base_losses: list[list[float]] = []
    base_quality: float = 0.0
    evaluations: list[Evaluation] = []
    curve: list[CurvePoint] = []

    @property
    def best(self) -> Evaluation | None:
        return min(self.evaluations, key=self.cost_of, default=None)

    def cost_of(self, evaluation: Evaluation) -> float:
        """What the search lowers, from the base model's 1.0: the score, or else 1 less the gain in quality."""
        return 1 - (evaluation.quality.mean - self.base_quality) if evaluation.quality else evaluation.score


class Inspection(BaseModel):
    """What a loss can't show about a finalist."""

    drift: float | None = None
    likeness: float | None = None
    copying: float | None = None
    quality: Quality | None = None  # at the strength below
    strength: float = 1.0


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
