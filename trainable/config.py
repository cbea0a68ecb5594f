"""What a trial is given: the `train` and `data` sections of a sweep file, and its budget."""

import math
import re
from bisect import bisect_left
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from trainable.fields import CanBeOff, Number, OffIsZero, Section, Whole, aliases, one_of
from trainable.registry.methods import LORA_VARIANTS, METHODS, Method
from trainable.registry.optimizers import OPTIMIZERS, OptimizerKind

MAX_IMAGES = 1_000_000_000
MAX_REPEATS = 10_000
MAX_FRAMES = 161
MAX_RANK = 4096

# The named values of `lora_targets`, narrowest first. The numbers say how far each moves a model at the same rate,
# relative to the first. They are rough, since the search only starts from them.
TARGET_SETS = {"attention": 1.0, "attention+ff": 1.5, "all-linear": 2.0, "blocks": 3.0, "all": 3.0}

Rate = Annotated[Number, Field(ge=0, le=10)]
Fraction = Annotated[Number, Field(ge=0, lt=1)]
Positive = Annotated[Number, Field(gt=0)]
Images = Annotated[Whole, Field(ge=1, le=MAX_IMAGES)]
Side = Annotated[Whole, Field(ge=8, le=4096)]
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]


class Recipe(Section):
    """The `train` section. docs/sweep-file.md describes each key."""

    method: Annotated[str, aliases(), one_of(METHODS)] = "lora"
    optimizer: Annotated[
        str, aliases(adamw8bit="adamw_8bit", adamwschedulefree="adamw_schedule_free"), one_of(OPTIMIZERS)
    ] = "adamw"
    learning_rate: Rate = 1e-4
    batch_size: Images = 1
    micro_batch_size: Annotated[Images | None, CanBeOff] = None
    beta1: Fraction = 0.9
    beta2: Fraction | None = None
    weight_decay: Annotated[Number, Field(ge=0)] = 0.01
    adam_epsilon: Positive = 1e-8
    amsgrad: bool = False
    max_grad_norm: Annotated[Annotated[Number, Field(ge=0)] | None, CanBeOff] = 1.0
    ema_decay: Annotated[Fraction | None, CanBeOff] = None

    lr_scheduler: Annotated[
        Literal["constant", "linear", "cosine", "cosine_with_restarts", "one_cycle"],
        aliases(constant_with_warmup="constant", onecycle="one_cycle"),
    ] = "constant"
    warmup_images: Annotated[Whole, Field(ge=0, le=MAX_IMAGES)] = 0
    warmup_share: Fraction = 0.0
    lr_num_cycles: Annotated[Whole, Field(ge=1)] = 1
    lr_end: Rate = 0.0

    start_from: Annotated[str, Field(min_length=1)] | None = None
    lora_variant: Annotated[str, aliases(), one_of(LORA_VARIANTS)] = "lora"
    lora_init: Annotated[Literal["gaussian", "kaiming"], aliases(kaiming_uniform="kaiming")] = "gaussian"
    lora_rank: Annotated[Whole, Field(ge=1, le=MAX_RANK)] = 4
    lora_alpha: Positive | None = None
    lora_dropout: Fraction = 0.0
    use_rslora: bool = False
    lokr_factor: Annotated[Whole, Field(ge=2, le=MAX_RANK)] | None = None
    lora_targets: Annotated[list[str], Field(min_length=1)] | str | None = None
    train_text_encoder: bool = False
    text_encoder_lr: Rate | None = None

    placeholder_token: Annotated[str, Field(pattern=r"^\S+$")] | None = None
    initializer_token: str | None = None
    num_vectors: Annotated[Whole, Field(ge=1, le=64)] = 1

    image_dropout: Fraction = 0.05
    caption_dropout: Fraction = 0.0
    noise_offset: Annotated[Number, Field(ge=0, le=1)] = 0.0
    masked_loss: bool = False
    background: Annotated[Literal["learned", "ignored", "tinted"], aliases(learnt="learned")] = "learned"
    prior_loss_weight: Annotated[Number, Field(ge=0)] = 1.0
    snr_gamma: Annotated[Positive | None, CanBeOff] = None
    weighting_scheme: Annotated[
        Literal["none", "logit_normal", "mode", "sigma_sqrt", "cosmap"], aliases(uniform="none")
    ] = "none"
    logit_mean: Number = 0.0
    logit_std: Positive = 1.0
    mode_scale: Number = 1.29
    precondition_outputs: bool = False
    flow_shift: Positive | None = None
    guidance_scale: Annotated[Number, Field(ge=0)] = 1.0
    conditioning_dropout_prob: Annotated[Number, Field(ge=0, le=1 / 3)] = 0.05

    mixed_precision: Annotated[
        Literal["no", "fp16", "bf16"],
        aliases(none="no", off="no", false="no", fp32="no", float16="fp16", bfloat16="bf16"),
    ] = "no"
    gradient_checkpointing: bool = False
    seed: Seed | None = None
    quantize: Annotated[Literal["none", "fp8", "int8", "nf4"], aliases(no="none", off="none", false="none")] = "none"
    offload_blocks: Annotated[Whole, Field(ge=0, le=1000), OffIsZero] = 0

    @field_validator("lora_targets")
    @classmethod
    def _read_the_targets(cls, targets: Any) -> Any:
        """Takes a text for a named set, or else for a list with commas, or else for a regular expression."""
        if not isinstance(targets, str):
            return targets
        as_a_set = targets.lower().replace(" ", "").replace("_", "-")
        if as_a_set in TARGET_SETS:
            return as_a_set
        if re.fullmatch(r"[\w.]+(\s*,\s*[\w.]+)*", targets):  # plain names, as diffusers' --lora_layers takes them
            return [name.strip() for name in targets.split(",")]
        try:
            re.compile(targets)
        except re.error as error:
            raise ValueError(f"is not a regular expression ({error})") from None
        return targets

    def resolved(self, seed: int) -> Self:
        """The recipe with the defaults that follow other keys written out."""
        followers = {
            "beta2": self.betas[1],
            "lora_alpha": float(self.lora_rank) if self.has_rank else None,
            "seed": seed,
        }
        return self.model_copy(update={key: value for key, value in followers.items() if getattr(self, key) is None})

    def identity(self, searched: Collection[str]) -> str:
        """A text that is the same for two recipes that would give the same result. Searched keys always count."""
        return self.model_dump_json(exclude=set(MEMORY_KEYS) - set(searched))

    def essentials(self, also: Collection[str] = ()) -> dict[str, Any]:
        """The values worth showing: the usual keys, those in `also`, and any that aren't at their default."""
        usual = {"method", "optimizer", "learning_rate", "batch_size", "beta1", "beta2", *also}
        if self.has_rank:
            usual.add("lora_rank")
        return {key: value for key, value in self if key in usual or value != Recipe.model_fields[key].default}

    def warmup_of(self, total: int) -> int:
        """The images of warm-up, in a trial of `total` images."""
        return self.warmup_images or round(self.warmup_share * total)

    @property
    def method_spec(self) -> Method:
        """Its method's facts, or its variant's, where the method has variants."""
        method = METHODS[self.method]
        return LORA_VARIANTS[self.lora_variant] if "lora_variant" in method.keys else method

    @property
    def optimizer_spec(self) -> OptimizerKind:
        return OPTIMIZERS[self.optimizer]

    @property
    def state_bytes(self) -> int:
        """The bytes that are kept for each trained weight, beside it and its gradient."""
        return self.optimizer_spec.state_bytes + (4 if self.ema_decay else 0)

    @property
    def unusable_keys(self) -> list[str]:
        """The keys that it sets though its method can't work with them."""
        return [key for key in self.method_spec.cannot_use if getattr(self, key) != Recipe.model_fields[key].default]

    @property
    def has_rank(self) -> bool:
        return "lora_rank" in self.method_spec.keys

    def is_smaller_than(self, other: Self, times: float) -> bool:
        """Whether their ranks show that its adapter is at least so many times smaller than the other's."""
        ranks_tell = self.method_spec.grows_with_rank and other.method_spec.grows_with_rank
        return ranks_tell and self.lora_rank * times <= other.lora_rank

    @property
    def betas(self) -> tuple[float, float]:
        """Both betas, with the optimizer's own second one if the recipe sets none."""
        return self.beta1, self.optimizer_spec.beta2 if self.beta2 is None else self.beta2

    @property
    def lora_scale(self) -> float:
        """What the product of a LoRA's two matrices is multiplied by."""
        alpha = self.lora_alpha or self.lora_rank
        return alpha / math.sqrt(self.lora_rank) if self.use_rslora else alpha / self.lora_rank

    @property
    def new_tokens(self) -> list[str]:
        """The placeholder's tokens, one for each vector, as diffusers names them."""
        token = self.placeholder_token
        if not token:
            return []
        return [token, *(f"{token}_{number}" for number in range(1, self.num_vectors))]

    @property
    def learns_the_subject_alone(self) -> bool:
        """Whether it is held to the base model outside the photos' subject, which takes one more forward pass."""
        return self.background != "learned"

    @property
    def trains_text(self) -> bool:
        return self.train_text_encoder or self.method_spec.trains_text


# These change the loaded model or the losses that scores are relative to, so a sweep can't vary them.
FIXED_KEYS = (
    "method",
    "start_from",
    "mixed_precision",
    "quantize",
    "offload_blocks",
    "guidance_scale",
    "placeholder_token",
    "initializer_token",
    "num_vectors",
)
# These trade memory for speed, and leave the result as it is.
MEMORY_KEYS = ("micro_batch_size", "gradient_checkpointing", "offload_blocks")


class DataFolder(Section):
    """One of `data.folders`."""

    path: Annotated[str, Field(min_length=1)]
    prompt: str | None = None
    repeats: Annotated[Whole, Field(ge=1, le=MAX_REPEATS)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_bare_path(cls, written: Any) -> Any:
        return {"path": written} if isinstance(written, str) else written


class DataSettings(Section):
    """The `data` section."""

    path: Annotated[str, Field(min_length=1)] | None = None
    folders: list[DataFolder] = Field(default=[])
    prompt: str | None = None
    trigger_word: str | None = None
    image_column: str | None = None
    caption_column: str | None = None
    source_column: str | None = None
    shuffle_tags: bool = False
    keep_tags: Annotated[Whole, Field(ge=0, le=1000)] = 1
    resolution: Side | None = None
    lower_resolutions: list[Side] = Field(default=[], max_length=8)
    frames: Annotated[Whole, Field(ge=1, le=MAX_FRAMES)] | None = None
    validation: Annotated[Number | str | None, Field(union_mode="left_to_right"), OffIsZero] = None
    keep_near_duplicates: bool = False
    aspect_buckets: bool = False
    random_flip: bool = False
    class_prompt: str | None = None
    class_path: str | None = None
    num_class_images: Annotated[Whole, Field(ge=1, le=10_000)] = 100

    @property
    def sources(self) -> dict[str, DataFolder]:
        """What is trained on, each by its key and with the prompt that applies to it."""
        sources = {}
        if self.path:
            sources["data.path"] = DataFolder(path=self.path)
        for number, folder in enumerate(self.folders):
            sources[f"data.folders.{number}"] = folder
        for key, folder in sources.items():
            if folder.prompt is None:
                sources[key] = folder.model_copy(update={"prompt": self.prompt})
        return sources

    @property
    def folders_read_apart(self) -> tuple[Path, ...]:
        """Every folder that this section names. One that lies inside another is read once, as itself."""
        others = [name for name in (self.validation, self.class_path) if isinstance(name, str)]
        return tuple(map(Path, [*others, *(source.path for source in self.sources.values())]))

    @field_validator("lower_resolutions", mode="before")
    @classmethod
    def _may_be_one_line(cls, written: Any) -> Any:
        return written if isinstance(written, list) else re.findall(r"[^,\s]+", str(written or ""))

    @field_validator("lower_resolutions")
    @classmethod
    def _in_order(cls, sides: list[int]) -> list[int]:
        return sorted(set(sides))

    @field_validator("frames")
    @classmethod
    def _one_more_than_a_multiple_of_four(cls, frames: int | None) -> int | None:
        if frames is None or frames % 4 == 1:
            return frames
        below = frames - (frames - 1) % 4
        raise ValueError(f"should be {below} or {below + 4}: a video model takes one frame, and then four at a time")

    @field_validator("resolution", mode="before")
    @classmethod
    def _one_side(cls, written: Any) -> Any:
        """Says what to write in the place of several sizes, or of a width and a height, as other trainers take."""
        text = ",".join(map(str, written)) if isinstance(written, list) else str(written)
        if re.fullmatch(r"\d{2,4}(\s*,\s*\d{2,4}){2,}", text):
            *lower, highest = sorted(map(int, text.split(",")))
            raise ValueError(f"takes one size. Write `resolution: {highest}` and `lower_resolutions: {lower}`")
        sides = re.fullmatch(r"([1-9]\d+)\s*[,xX×* ]\s*([1-9]\d+)", text)
        if not sides:
            return written
        width, height = sides.groups()
        area = int(width[:9]) * int(height[:9])  # an absurdly long number would overflow a float
        message = f"gives two sides. Give one, as in `resolution: {round(math.sqrt(area) / 8) * 8}`"
        if width != height:
            message += ". With aspect_buckets: true, images keep their shapes. For several sizes, set lower_resolutions"
        raise ValueError(message)


class Budget(Section):
    """How long a trial trains and where it is scored, in images seen."""

    max_images: int
    min_images: int
    reduction_factor: float
    validate_every: int
    noise_levels: int
    first_look: int = 0  # the images at a further, early checkpoint, if there is one
    checkpoint_gap: int = 0  # the fewest images between checkpoints, on average, that pay for judging pictures

    @property
    def checkpoints(self) -> list[int]:
        """The images at which a trial is scored and saved."""
        usual = self._usual_checkpoints
        return [self.first_look, *usual] if 0 < self.first_look < usual[0] else usual

    @property
    def _usual_checkpoints(self) -> list[int]:
        """The rungs, the validations and the end, less any that would come too soon for `checkpoint_gap`."""
        validations = range(self.validate_every, self.max_images, self.validate_every)
        kept: list[int] = []
        for images in sorted({*self._nominal_rungs, *validations}):
            needed = (len(kept) + 1) * self.checkpoint_gap  # to pay for this one and all before it
            leaves_enough_for_the_end = needed + self.checkpoint_gap <= self.max_images
            if images >= needed and leaves_enough_for_the_end:
                kept.append(images)
        return [*kept, self.max_images]

    @property
    def rungs(self) -> list[int]:
        """The checkpoints at which trials may be pruned. A rung that is no checkpoint moves to the next."""
        checkpoints = self._usual_checkpoints
        moved = {checkpoints[bisect_left(checkpoints, rung)] for rung in self._nominal_rungs}
        return sorted(moved - {self.max_images})

    @property
    def later_checkpoints(self) -> list[int]:
        """The checkpoints of a trial that trains on past `max_images`, to about twice that."""
        validations_apart = max(1, math.ceil(self.checkpoint_gap / self.validate_every))
        spacing = min(self.validate_every, self.max_images) * validations_apart
        first = round(self.max_images / spacing) + 1
        last = max(first, round(2 * self.max_images / spacing))
        return [spacing * number for number in range(first, last + 1)]

    def checkpoints_to(self, length: int) -> list[int]:
        """The checkpoints of a trial that ends at so many images."""
        earlier = [images for images in self.checkpoints + self.later_checkpoints if images < length]
        return [*earlier, length]

    def chances_to_reach(self, trials: int, prunes: bool) -> dict[int, float]:
        """For each rung and for the end, the chance that a trial gets there, if trials come in no useful order."""
        if not prunes:
            return {self.max_images: 1.0}
        # The nth trial to arrive at a rung goes on if it is among the best n / reduction_factor. The first always does.
        arrivals = range(2, max(2, trials) + 1)
        kept = fmean(math.ceil(arrival / self.reduction_factor) / arrival for arrival in arrivals)
        return {images: kept**passed for passed, images in enumerate([*self.rungs, self.max_images])}

    def images_expected(self, trials: int, prunes: bool) -> float:
        """How far a trial that may be pruned gets, on average."""
        chances = self.chances_to_reach(trials, prunes)
        return sum(chances[end] * (end - start) for start, end in pairwise([0, *chances]))

    @property
    def _nominal_rungs(self) -> list[int]:
        """Where the rungs would be if each could have a checkpoint."""
        rungs = []
        images = float(self.min_images)
        while round(images) < self.max_images:
            rungs.append(round(images))
            images *= self.reduction_factor
        return rungs


# The fields of a budget that aren't keys of `search`.
DERIVED_KEYS = {"checkpoint_gap"}
