"""The keys of a sweep file, beside `train` and `data`. docs/sweep-file.md describes each."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from search.sweep_file.command_words import check_command
from trainable.config import MAX_IMAGES, DataSettings, Images, Positive, Recipe, Seed
from trainable.fields import CanBeOff, Number, OffIsZero, Section, Whole, aliases
from trainable.messages import BASE_MODEL, LikenessOf, Sampling
from trainable.registry.methods import Method
from trainable.windows import is_refused_as_a_name

AUTO = "auto"
DEFAULT_FACE_MODEL = "opencv/face_recognition_sface"
MAX_TRIALS = 10_000
USUAL_TRIALS = 24  # the most for a search that ends by itself, and what `auto` means to a searcher that can't
MAX_SAMPLES = 64
NO_MODEL = "unnamed model"  # in the place of `model`, which only a plan that loads one needs
NO_PROMPT_JUDGE = "none"
RESERVED_NAMES = ("cache", "mlflow.db", "mlflow-artifacts", "readme.md")  # what else the results folder holds

_LONGEST_NAME = 200  # bytes
_USUAL_CONFIRMED = 3  # recipes, for `confirm: true`


def check_name(name: str) -> str:
    """Returns a sweep's name if its results folder can have it, and raises ValueError if not."""
    is_a_plain_name = re.fullmatch(r"\w[^/\\\x00-\x1f]*", name)
    if not is_a_plain_name or len(name.encode()) > _LONGEST_NAME or name.lower() in RESERVED_NAMES:
        raise ValueError("can't name a folder in the results: start with a letter or digit, and use no slash")
    if is_refused_as_a_name(name):
        remedy = 'use none of <>:"|?*, no dot or space at its end, and no name of a device, such as aux'
        raise ValueError(f"can't name a folder on Windows: {remedy}")
    return name


def _confirm(value: Any) -> Any:
    word = str(value).lower()
    if word in ("true", "yes", "on"):
        return _USUAL_CONFIRMED
    return 0 if word in ("false", "no", "off") else value


def _trials(value: Any) -> Any:
    is_a_word = isinstance(value, str) and not re.match(r"\s*[-+.\d]", value)
    if not is_a_word:
        return value
    if value.lower() != AUTO:
        raise ValueError("should be auto or a whole number")
    return AUTO


def _objective(name: str) -> str:
    if name.lower() in ("loss", "pictures"):
        return name.lower()
    if not re.fullmatch(r"[^\W\d]\w*(\.\w+)*:\w+", name) or ".py:" in name:
        raise ValueError("should be loss, pictures, or a function of yours like my_judge:rate, with no folder or .py")
    return name


def _prompt_model(name: str) -> str:
    if name.lower() in (NO_PROMPT_JUDGE, "off", "no", "false"):
        return NO_PROMPT_JUDGE
    return BASE_MODEL if name.lower() == BASE_MODEL else name


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Search(Section):
    """The `search` section: how many trials there are, how long they train, and what decides between them."""

    trials: Annotated[
        Annotated[Whole, Field(ge=1, le=MAX_TRIALS)] | Literal["auto"],
        Field(union_mode="left_to_right"),
        BeforeValidator(_trials),
    ] = "auto"
    objective: Annotated[str, AfterValidator(_objective)] = "loss"
    searcher: Annotated[Literal["guided", "tpe", "random", "grid"], aliases(optuna="tpe")] = "guided"
    scheduler: Annotated[Literal["guided", "asha", "none"], aliases(off="none", fifo="none")] = "guided"
    max_images: Images | None = None
    epochs: Annotated[Number, Field(gt=0, le=100_000)] | None = None
    min_images: Images | None = None
    first_look: Annotated[Annotated[Whole, Field(ge=0, le=MAX_IMAGES)] | None, OffIsZero] = None
    reduction_factor: Annotated[Number, Field(ge=1.5, le=100)] = 4
    validate_every: Images | None = None
    noise_levels: Annotated[Whole, Field(ge=1, le=100)] = 4
    seed: Seed = 0
    confirm: Annotated[Whole, Field(ge=0, le=20), BeforeValidator(_confirm)] = 0
    confirm_seeds: Annotated[Whole, Field(ge=1, le=20)] = 2
    max_drift: Annotated[Positive | None, CanBeOff] = None
    max_hours: Annotated[Positive | None, CanBeOff] = None
    keep_checkpoints: bool = False
    keep_weights: Annotated[Whole, Field(ge=0)] | None = None

    @property
    def most_trials(self) -> int:
        """How many trials the search may have, the baseline included."""
        return USUAL_TRIALS if isinstance(self.trials, str) else self.trials

    def losers_kept(self, method: Method) -> int | None:
        """How many trials keep their weights beside the finalists and the baseline. None is all."""
        return 0 if self.keep_weights is None and method.whole_model else self.keep_weights

    def repeats_of(self, trials: int) -> int:
        """How many further trials `confirm` adds to a search of so many."""
        return min(self.confirm, trials) * self.confirm_seeds


class Resources(Section):
    """The `resources` section: what a trial takes of the cluster."""

    workers_per_trial: Annotated[Whole, Field(ge=1, le=1024)] = 1
    gpus_per_worker: Annotated[Number, Field(ge=0, le=1)] | None = None
    cpus_per_worker: Annotated[Whole, Field(ge=1)] | None = None
    concurrent_trials: Annotated[Whole, Field(ge=1, le=1024)] | None = None
    trials_per_worker: Annotated[Whole, Field(ge=1, le=16)] = 1
    compile: bool = False
    accelerator_type: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    stall_minutes: Positive = 30


class Samples(Section):
    """The `samples` section: which pictures are drawn, and which models measure them."""

    prompts: Annotated[list[str], BeforeValidator(_as_list)] = Field([])
    count: Annotated[Whole, Field(ge=0, le=MAX_SAMPLES)] | None = None
    model: Annotated[str, Field(min_length=1)] | None = None
    steps: Annotated[Whole, Field(ge=1, le=1000)] = 25
    guidance_scale: Annotated[Number, Field(ge=0, le=100)] | None = None
    low_noise_guidance_scale: Annotated[Number, Field(ge=0, le=100)] | None = None
    flow_shift: Positive | None = None
    negative_prompt: str | None = None
    likeness: bool = False
    likeness_model: str = "facebook/dinov2-small"
    likeness_of: Annotated[Literal["auto", "subject", "style", "face"], aliases(person="face")] = "auto"
    face_model: Annotated[str, Field(min_length=1)] = DEFAULT_FACE_MODEL
    prompt_model: Annotated[str, AfterValidator(_prompt_model)] | None = None

    @property
    def chosen_likeness(self) -> LikenessOf | None:
        """`likeness_of`, unless the photos are to tell."""
        return None if self.likeness_of == "auto" else self.likeness_of

    @property
    def named_prompt_model(self) -> str | None:
        """`prompt_model`, if it names a model and isn't one of its two words."""
        return None if self.prompt_model in (BASE_MODEL, NO_PROMPT_JUDGE) else self.prompt_model

    @property
    def sampling(self) -> Sampling:
        """What the pipeline is asked for."""
        return Sampling(
            self.steps,
            self.guidance_scale,
            self.negative_prompt,
            flow_shift=self.flow_shift,
            low_noise_guidance_scale=self.low_noise_guidance_scale,
        )


class TrainerSettings(Section):
    """The `trainer` section: another trainer's command, which then does the training."""

    command: Annotated[str, AfterValidator(check_command)] | None = None
    folder: Annotated[str, Field(min_length=1)] | None = None
    final_round: bool | None = None


class Header(Section):
    """The keys at the top of a sweep file: its name and its model."""

    name: Annotated[str, AfterValidator(check_name)]
    model: Annotated[str, Field(min_length=1)]
    base_model: str | None = None
    imported_from: Annotated[list[str], BeforeValidator(_as_list)] = Field([])
    vae: str | None = None
    image_encoder: str | None = None
    variant: Annotated[str, Field(pattern=r"^[\w-]+$")] | None = None
    prediction_type: (
        Annotated[
            Literal["epsilon", "v_prediction", "sample"],
            aliases(eps="epsilon", noise="epsilon", v="v_prediction", v_pred="v_prediction", velocity="v_prediction"),
        ]
        | None
    ) = None


SECTIONS: dict[str, type[Section]] = {
    "data": DataSettings,
    "train": Recipe,
    "search": Search,
    "resources": Resources,
    "samples": Samples,
    "trainer": TrainerSettings,
}
TOP_LEVEL_KEYS = (*Header.model_fields, *SECTIONS, "space")
