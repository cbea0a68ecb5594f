"""The work that a driver hands to a worker."""

from dataclasses import dataclass
from pathlib import Path

from trainable.config import Budget, Recipe
from trainable.data.dataset import Dataset
from trainable.model_source import ModelSource


@dataclass(frozen=True)
class Setup:
    """What all the trials of a sweep share."""

    model: ModelSource
    dataset: Dataset
    baseline: Recipe  # read for the keys that a sweep can't vary
    budget: Budget
    seed: int
    cache: Path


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


CHECKPOINT_FILE = "checkpoint.safetensors"
SAMPLES_FOLDER = "samples"
