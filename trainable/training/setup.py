"""What a worker is given once, before any job."""

from dataclasses import dataclass
from pathlib import Path

from trainable.config import Budget, Recipe
from trainable.data.dataset import Dataset
from trainable.messages import JudgeSettings, SubjectFinder
from trainable.models.downloads import Download
from trainable.models.source import ModelSource


@dataclass(frozen=True)
class Setup:
    """What all the trials of a sweep share."""

    model: ModelSource
    dataset: Dataset
    baseline: Recipe  # read for the keys that a sweep can't vary
    budget: Budget
    seed: int
    cache: Path
    sample_model: ModelSource | None = None  # on which pictures are drawn and judged, unless that is `model`
    judging: JudgeSettings | None = None  # None judges by loss alone
    prompts: tuple[str, ...] = ()  # that the first samples would be drawn from
    negative_prompt: str | None = None
    drops_captions: bool = False  # in some trial
    subject_finder: SubjectFinder | None = None  # if the judge or some trial needs one
    needs_subject_masks: bool = False  # in some trial
    trials_per_worker: int = 1
    compiles: bool = False
    downloads: tuple[Download, ...] = ()  # of the model and its judges
