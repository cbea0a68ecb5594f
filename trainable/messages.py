"""What passes between the driver and a worker: the jobs, and their replies."""

import math
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from trainable.config import Recipe
from trainable.errors import redact
from trainable.objective import LOSS, PICTURES, Objective
from trainable.phrases import excerpt

CHECKPOINT_FILE = "checkpoint.safetensors"
SAMPLES_FOLDER = "samples"
PHOTOS_FOLDER = "photos"
SUBJECT_FOLDER = "subject"
STARTS_FOLDER = "starts"
CHECKPOINTS_FOLDER = "checkpoints"
MOST_PHOTOS_SHOWN = 300
PHOTOS_AT_FULL_SIZE = 8  # to show beside the samples; of the others, only thumbnails are kept
BASE_MODEL = "base"  # as a judge of prompts

LikenessOf = Literal["subject", "style", "face"]
Fault = Literal[
    "unlike",  # the subject, the style or the face isn't that of the photos
    "colours",  # the subject is, but its colours aren't
    "no_face",
    "other_subject",  # it has another of the data's subjects in the place of its own
    "intruder",  # it has a subject that its prompt doesn't name
    "photos_setting",  # it has the photos' setting in the place of what its prompt asks for
    "missed_prompt",
    "copy",
    "frozen",
    "motion",  # it moves, but not as the clips do
]
Status = Literal["running", "completed", "pruned", "diverged", "out_of_memory", "failed", "interrupted"]
UNFINISHED = ("running", "interrupted")
SCORED = ("completed", "pruned", *UNFINISHED)  # one that diverged or failed has no score, whatever it reached


@dataclass(frozen=True)
class Sampling:
    """What the pipeline is asked for. None leaves its default."""

    steps: int
    guidance_scale: float | None = None
    negative_prompt: str | None = None
    frames: int = 1
    flow_shift: float | None = None
    low_noise_guidance_scale: float | None = None  # of the second of two denoisers


@dataclass(frozen=True)
class PromptRequest:
    """What one prompt asks for, as far as its words tell."""

    prompt: str
    subjects: tuple[str, ...]  # those of the data's that it names; with none, they should all stay out
    is_bare: bool = False  # whether it asks for nothing that the photos' captions don't have


@dataclass(frozen=True)
class Criteria:
    """How the built-in judge is set."""

    likeness_model: str
    requests: tuple[PromptRequest, ...]
    likeness_of: LikenessOf | None = None  # None tells from the photos
    face_model: str | None = None  # None looks for no face
    prompt_model: str | None = None  # BASE_MODEL, or an image-text model; None judges no prompt


@dataclass(frozen=True)
class SubjectFinder:
    """What looks at the user's own photos, for their subject and for any that show something else."""

    likeness_model: str
    likeness_of: LikenessOf | None = None  # None tells from the photos
    face_model: str | None = None


@dataclass(frozen=True)
class JudgeSettings:
    """Which pictures are drawn, and what measures them. Under equal ones, the same weights get the same judgement."""

    prompts: tuple[str, ...]  # one for each picture
    sampling: Sampling
    seed: int = 0
    name: str = ""  # a digest of all that decides the judgement, which names its round
    objective: Objective = LOSS  # under which pictures are only shown, and get no quality
    criteria: Criteria | None = None  # None leaves the built-in judge out
    has_targets: bool = False  # whether each picture starts from a held-out one, and should come out like its target
    function_folders: tuple[Path, ...] = ()  # where the module of a user's own judge is looked for
    base_sets: int = 1  # how many sets of these pictures the base model draws
    length: float = 1.0  # of a sample, in training examples: a clip is more work than a photo


class Assumptions(BaseModel):
    """What a judge has settled for itself, from the photos and the base model's pictures."""

    likeness_of: dict[str, str] = {}  # `subject`, `style` or `face`, for each of the data's subjects
    has_masks: bool = False
    unjudged_prompts: list[str] = []  # whose following can't be seen
    prompts_without_a_subject: list[str] = []

    @property
    def of_likeness(self) -> str:
        """A sentence on what likeness measures, or nothing if there is no choice in that."""
        if len(self.likeness_of) > 1:
            kinds = ", ".join(f"{subject!r} as a {kind}" for subject, kind in self.likeness_of.items())
            return f"Each prompt is judged against its own photos: {kinds}."
        sentences = {
            "subject": f"Judged as: one subject{', marked by your masks' if self.has_masks else ''}.",
            "style": "Judged as: a style, by its colour and texture.",
            "face": "Judged as: one person, by their face.",
        }
        return " ".join(sentences[kind] for kind in self.likeness_of.values())

    @property
    def of_prompts(self) -> list[str]:
        """A sentence for each prompt that isn't judged as the others are."""
        unjudged = "counts for likeness alone, since the base model's pictures of it are too like your photos"
        without = (
            "doesn't name your subject, so it tests that the subject stays out. "
            "If it should show the subject, put your trigger word in it"
        )
        sentences = [f"The prompt {excerpt(prompt)!r} {unjudged}." for prompt in self.unjudged_prompts]
        return sentences + [f"The prompt {excerpt(prompt)!r} {without}." for prompt in self.prompts_without_a_subject]


class PhotoNote(BaseModel):
    """What stands under one of the user's photos on a page."""

    name: str
    doubts: list[str] = []


class PictureResult(BaseModel):
    """What the built-in judge made of one picture."""

    chance: float  # that a person would accept it
    subjects: list[str] = []  # that it should show
    fault: Fault | None = None  # its worst, if it would more likely be refused
    mistaken_for: str | None = None  # the subject that it shows instead


def pictures_by_subject(pictures: list[PictureResult]) -> dict[str, list[PictureResult]]:
    """For each subject, the pictures that should show it and no other."""
    by_subject: dict[str, list[PictureResult]] = {}
    for picture in pictures:
        if len(picture.subjects) == 1:
            by_subject.setdefault(picture.subjects[0], []).append(picture)
    return by_subject


class Judgement(BaseModel):
    """What was found of one checkpoint's weights at one strength. A measure that wasn't asked for is None."""

    images: int = 0  # that the checkpoint had seen
    strength: float = 1.0
    samples: str = SAMPLES_FOLDER  # the folder of its pictures, within the trial's
    qualities: list[float] = []  # one for each picture; higher is better
    pictures: list[PictureResult] = []  # from the built-in judge
    base_quality: float = 0.0  # the mean of the base model's pictures; the built-in judge counts from that, as 0
    likeness: float | None = None
    prompt_following: float | None = None
    copying: float | None = None
    motion: float | None = None
    drift: float | None = None
    is_broken: bool = False  # whether the model's output with these weights isn't finite
    assumptions: Assumptions | None = None  # in the base model's judgement alone
    photos: list[PhotoNote] = []  # in that alone too: one for each photo that is stored with it

    @property
    def quality(self) -> float | None:
        """The mean of its pictures' qualities, if they were given any."""
        return fmean(self.qualities) if self.qualities else None

    @property
    def cost(self) -> float:
        """One less its gain in quality. Like a score, that is 1.0 for the base model, and lower is better."""
        return 1 - (fmean(self.qualities) - self.base_quality)


@dataclass(frozen=True)
class TrainJob:
    """A job: train this trial up to its next checkpoint, from wherever it stands."""

    recipe: Recipe
    folder: Path
    # The present judgement of its kept weights, which a trial needs if its judge has changed since its checkpoint.
    kept: Judgement | None = field(default=None, compare=False)
    length: int | None = None  # the images at which it ends, unless those are the budget's


@dataclass(frozen=True)
class JudgeJob:
    """A job: draw and judge the pictures of some weights, or with none, of the base model."""

    judging: JudgeSettings
    folder: Path  # of the trial, or of the base model's samples
    samples: str = SAMPLES_FOLDER  # the folder, within that, which the pictures go to
    heat: int | None = 0  # whose seeds it draws; None draws a checkpoint's, and 0 also measures the drift
    weights: Path | None = None
    recipe: Recipe | None = None  # which says how the weights attach
    is_foreign: bool = False  # whether they were trained elsewhere, so that only their tensors tell their layers
    strength: float = 1.0
    rank: int | None = None  # to which a LoRA is cut first
    drawn_elsewhere: Path | None = None  # a folder of the base model's pictures, if no model is loaded to draw them


def checkpoint_prefix(images: int | None) -> str:
    """Where a checkpoint's copy is within its trial's folder. The kept weights, which None means, are at its top."""
    return "" if images is None else f"{CHECKPOINTS_FOLDER}/{images}/"


@dataclass(frozen=True)
class Loaded:
    """What a worker has to say once it is ready."""

    encoded: int | None  # how many images and prompts; None if another trainer encodes them
    warnings: tuple[str, ...] = ()
    assumptions: Assumptions | None = None  # of its judge, where pictures decide


class CurvePoint(BaseModel):
    """The mean of a few training steps."""

    images: int
    train_loss: float
    grad_norm: float | None = None
    learning_rate: float | None = None


class Evaluation(BaseModel):
    """A checkpoint, with its loss on the held-out images unless another trainer saved it."""

    images: int
    score: float | None = None
    val_loss: float | None = None
    losses: list[list[float]] = []  # a row for each held-out image and noise, a column for each noise level


class Progress(BaseModel):
    """A trial's whole history. Each report replaces the one before, so a lost or repeated report does no harm."""

    status: Status = "running"
    reason: str = ""
    images_seen: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    base_losses: list[list[float]] = []
    first_score: float = 1.0  # before any training, which differs from 1 if it starts from other weights
    evaluations: list[Evaluation] = []
    curve: list[CurvePoint] = []
    kept_images: int = 0  # at the checkpoint whose weights are kept, which was the best one
    saved: dict[int, str] = {}  # the digest of those weights, and of any others for the final round, by images
    rounds: dict[str, list[Judgement]] = {}  # by name
    checkpoint_round: str | None = None  # the name of the present judge's round, where pictures decide
    is_foreign: bool = False  # whether another trainer's command trains it

    @property
    def objective(self) -> Objective:
        """What ranks its checkpoints. A trial doesn't know one judge of pictures from another."""
        return LOSS if self.checkpoint_round is None else PICTURES

    @property
    def best(self) -> Evaluation | None:
        """The evaluation of the checkpoint whose weights are kept."""
        return next((evaluation for evaluation in self.evaluations if evaluation.images == self.kept_images), None)

    @property
    def judgements(self) -> dict[int, Judgement]:
        """What the present judge made of the checkpoints that it has seen, by images, in order."""
        judged = self.rounds.get(self.checkpoint_round, []) if self.checkpoint_round else []
        return {judgement.images: judgement for judgement in sorted(judged, key=lambda judgement: judgement.images)}

    @property
    def costs(self) -> dict[int, float]:
        """What the search lowers from the base model's 1.0, by images, in order: the score, or a judgement's cost."""
        if not self.objective.by_pictures:
            return self.scores
        return {images: judgement.cost for images, judgement in self.judgements.items()}

    @property
    def scores(self) -> dict[int, float]:
        """The score of each checkpoint that has one, by images."""
        return {each.images: each.score for each in self.evaluations if each.score is not None}

    def keep_the_best_two_and_the_latest(self) -> None:
        """Forgets the other saved weights. A few pictures can't say which good checkpoint is the best."""
        costs = self.costs
        best_two = sorted(self.saved, key=lambda images: costs.get(images, math.inf))[:2]
        self.saved = {images: self.saved[images] for images in sorted({*best_two, self.kept_images, self.images_seen})}


def round_of_the_start(checkpoint_round: str) -> str:
    """The name of the round in which the judge of checkpoints saw the LoRA that a trial started from."""
    return f"start-{checkpoint_round}"


class Failure(BaseModel):
    """A job that gave no answer. `lost` means that its worker died, through no fault of the job's that we know."""

    status: Literal["failed", "out_of_memory", "lost"]
    reason: str
    traceback: str = ""

    @classmethod
    def of(cls, error: BaseException, status: Literal["failed", "lost"] = "failed") -> "Failure":
        """Describes an exception, without any credentials that it quotes."""
        summary = traceback.format_exception_only(error)[-1].strip().splitlines()[-1]
        return cls(
            status=status, reason=redact(summary[:500]), traceback=redact("".join(traceback.format_exception(error)))
        )

    @classmethod
    def out_of_memory(cls) -> "Failure":
        """The failure of a recipe that doesn't fit even at one image a pass."""
        remedy = "Turn on gradient_checkpointing or mixed_precision, or lower the resolution or the rank."
        return cls(status="out_of_memory", reason=f"Not even one image at a time fits in memory. {remedy}")


Job = TrainJob | JudgeJob
Reply = Progress | Judgement | Failure


@dataclass(frozen=True)
class Assignment:
    """A job as a pool hands it to a worker."""

    job: Job
    beside: frozenset[Path]  # the folders of the trials that the worker should keep open
    report_is_due: bool  # whether it should give the reply to `ray.train.report` too


@dataclass(frozen=True)
class Release:
    """Tells a worker that a trial has stopped, so that it frees whatever that holds."""

    folder: Path
