"""A training job in a sweep file's terms, and the translations that the trainers share."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import zip_longest
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple, TypeVar

from search.sweep_file.prompt_files import options_of, without_options
from search.sweep_file.reader import BUNDLED, SweepFile, read_sweep_file
from search.sweep_file.schema import MAX_SAMPLES
from search.trainers.settings import Settings, plain
from search.trainers.source_files import SourceFile
from search.trainers.vocabulary import Vocabulary
from trainable.config import MAX_FRAMES, MAX_RANK, Recipe
from trainable.data.media import whole_length
from trainable.errors import InputError
from trainable.messages import Sampling
from trainable.phrases import listed
from trainable.registry.families import FAMILIES, OTHER, Family
from trainable.registry.methods import LORA_VARIANTS
from trainable.registry.optimizers import OPTIMIZERS

# What kohya, and those who follow it, train in a UNet.
UNET_BLOCKS = ["to_q", "to_k", "to_v", "to_out.0", "ff.net.0.proj", "ff.net.2", "proj_in", "proj_out"]
UNET_CONVOLUTIONS = ["conv1", "conv2", "conv_shortcut", "time_emb_proj", "conv"]
NO_FOLDER = "photos/"

# Each with its weight decay, where none is given.
_OPTIMIZERS = {
    "adamw": ("adamw", 0.01),
    "adamw8bit": ("adamw_8bit", 0.01),
    "lion": ("lion", 0.0),
    "prodigy": ("prodigy", 0.0),
    "adafactor": ("adafactor", 0.0),
    "adamwschedulefree": ("adamw_schedule_free", 0.0),
    "schedulefreeadamw": ("adamw_schedule_free", 0.0),
    "muon": ("muon", 0.0),
}
_NEAREST = {"prodigy|dadapt": "prodigy", "lion": "lion", "schedulefree": "adamwschedulefree", "": "adamw"}
_SCHEDULES = ("constant", "constant_with_warmup", "linear", "cosine", "cosine_with_restarts")
_PRECISIONS = {"bf16": "bf16", "bfloat16": "bf16", "fp16": "fp16", "float16": "fp16"}
_FULL_PRECISIONS = ("", "no", "false", "fp32", "float", "float32", "tfloat32")
_USUAL_RATE = 1e-4
_WITHOUT_EPSILON = "lion"
# What makes their makers' optimizers the ones that we run.
_FIXED_OPTIONS = {
    "prodigy": {"use_bias_correction": True, "safeguard_warmup": True},
    "adafactor": {"relative_step": False, "scale_parameter": False, "warmup_init": False},
}

T = TypeVar("T")


@cache
def _starting_file(family: str) -> SweepFile:
    return read_sweep_file(BUNDLED / f"{family}.yaml")


@dataclass
class TrainingJob:
    """Another trainer's run in diffsweep's terms, with notes on what didn't carry over."""

    trainer: str
    family: Family
    header: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    train: dict[str, Any] = field(default_factory=dict)
    length: dict[str, Any] = field(default_factory=dict)  # max_images or epochs
    notes: list[str] = field(default_factory=list)  # on what is missing, or comes out otherwise
    left_out: list[str] = field(default_factory=list)  # its trainer's settings that we have nothing like
    samples: dict[str, Any] = field(default_factory=dict)
    # Of one that was imported:
    source: SourceFile | None = None  # the file of its recipe
    config_file: SourceFile | None = None  # that its command names
    dataset_file: SourceFile | None = None
    stand_ins: list[str] = field(default_factory=list)  # the notes on what was replaced by another kind of thing
    given: Settings | None = None  # that file's keys
    sample_options: dict[str, Any] = field(default_factory=dict)  # of its first prompt, by kohya's letters
    has_unread_prompts: bool = False  # in a file that isn't here
    has_a_stock_model: bool = False  # in the place of the files that it names
    # Of one that has been trained:
    layers: list[str] = field(default_factory=list)
    has_captions: bool = False
    class_images: int = 0

    @property
    def usual(self) -> SweepFile:
        return _starting_file(self.family.name if self.family.can_be_loaded else "sdxl")

    @property
    def is_unet(self) -> bool:
        return self.family.denoiser == "unet"

    def note_a_stand_in(self, note: str) -> None:
        """Notes that the sweep has another optimizer, schedule or adapter, whose values wouldn't suit the file's."""
        self.notes.append(note)
        self.stand_ins.append(note)

    def list_the_rest(self, given: Settings, known: Vocabulary) -> None:
        """Names each setting that hasn't been read, unless it is harmless. Call it last."""
        self.given = given
        for key in given.unread(known):
            if key.name in known.elsewhere:
                self.notes.append(f"{key.text} isn't carried over. {known.elsewhere[key.name]}")
            elif key.meant:
                self.notes.append(f"{key.text} is ignored, by {self.trainer} too. Did you mean {key.meant}?")
            else:
                self.left_out.append(key.text)

    def set_samples(self, entries: Sequence[Any], shared: dict[str, Any] | None = None) -> None:
        """The entries are prompts with any options. `shared` has keys of `samples`, for those with none.

        A prompt that is there twice stays so, since `watch` knows each sample's prompt by its number.
        """
        prompts = without_options(entries, shared)
        if not (texts := list(filter(None, prompts.texts))):
            return
        self.sample_options = options_of(entries[0])
        self.samples = {key: plain(value) for key, value in prompts.settings.items()}
        if self.family.sampling_passes == 1 and self.samples.pop("negative_prompt", None):
            self.notes.append(f"samples.negative_prompt is left out: {self.family.title} samples without one.")
        if self.family.edits:
            self.notes.append("samples.prompts are left out: an edit model is judged on held-out pairs.")
            return
        self.samples["prompts"] = texts[:MAX_SAMPLES]
        self.notes += [f"samples.prompts: {note}" for note in prompts.notes]
        if len(texts) > MAX_SAMPLES:
            self.notes.append(f"samples.prompts: only the first {MAX_SAMPLES} are kept.")

    def check_sources(self, folders: int, origin: str) -> None:
        """Given how many folders of source images each target has, keeps an edit recipe from becoming another."""
        if folders and self.family.edit_family:
            self.family = FAMILIES[self.family.edit_family]
        if folders and not self.family.edits:
            raise InputError(
                f"{origin}: trains {self.family.title} to edit source images, and here it trains without any. "
                "For pairs, start from `diffsweep init` with FLUX.2 klein, Flux Kontext or Qwen-Image-Edit."
            )
        if folders > self.family.most_sources:
            self.notes.append(f"data: each target has {folders} sources, and {self.family.most_sources} can be used.")
        elif folders > 1:
            self.notes.append("data: each target's later sources must lie in source2/ and so on, beside source/.")

    def set_model(self, name: str, is_file: bool = False) -> None:
        if not self.family.can_be_loaded:
            self.header = {"model": name} | self.header
            return
        usual = self.usual.header.model
        is_file |= name.lower().endswith((".safetensors", ".sft", ".ckpt", ".gguf"))
        has_single_files = all(each.checkpoint_prefixes for each in self.family.encoders)
        if not name or (is_file and not has_single_files):
            self.notes.append(f"model: {'its files are replaced by' if name else 'none is named, so it is'} {usual}.")
            name, self.has_a_stock_model = usual, True
        elif is_file and not self.is_unet:
            self.header["base_model"] = usual
        if name.lower().endswith((".ckpt", ".gguf")):
            self.notes.append("model: only .safetensors files are read. Name that form of it.")
        self.header = {"model": name} | self.header

    def set_folders(self, folders: Iterable[dict[str, Any]]) -> None:
        """Each has a path, and perhaps a prompt and repeats. Each mention of a folder counts."""
        kept = [{key: value for key, value in each.items() if value} for each in folders if each.get("path")]
        mentions: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for folder in kept:
            mentions.setdefault((folder["path"], folder.get("prompt", "")), []).append(folder)
        kept = list(map(self._as_one_folder, mentions.values()))
        if not kept:
            self.notes.append("data.path: no folder of images is named. Put yours there.")
        is_plain = (
            len(kept) == 1
            and kept[0].get("repeats", 1) == 1
            and not re.match(r"\d+_", PureWindowsPath(kept[0]["path"]).name)
        )
        if not kept or is_plain or (len(kept) == 1 and "repeats" not in kept[0]):
            self.data |= {key: value for key, value in (kept or [{"path": NO_FOLDER}])[0].items() if key != "repeats"}
        else:
            self.data["folders"] = kept
        if self.family.edits:
            self.notes.append("data: the pairs must lie in source/ and target/ folders, under the same names.")

    def _as_one_folder(self, mentions: list[dict[str, Any]]) -> dict[str, Any]:
        """musubi-tuner takes a folder's photos from one mention and its clips from another, so those don't add up."""
        by_kind: dict[bool, int] = {}
        for mention in mentions:
            takes_clips = mention.pop("takes_clips", False)
            by_kind[takes_clips] = by_kind.get(takes_clips, 0) + mention.get("repeats", 1)
        if len(mentions) == 1:
            return mentions[0]
        return mentions[0] | {"repeats": self.agreed("num_repeats", list(by_kind.values()))}

    def set_class_images(self, paths: list[str], prompt: str) -> None:
        if not paths:
            return
        if len(set(paths)) > 1:
            self.notes.append("data.class_path: only the first folder of class images is used.")
        if not prompt:
            self.notes.append("data.class_prompt: none is given. Name the class there, for images with no caption.")
        self.data |= {"class_path": paths[0], "class_prompt": prompt or "a photo", "num_class_images": 1}

    def set_frames(self, lengths: list[Any]) -> None:
        """Takes the lengths that its data sets cut clips to. One of 1 is of photos."""
        numbers = (int(length) for length in lengths if str(length).isdecimal())
        if of_clips := sorted({whole_length(min(length, MAX_FRAMES)) for length in numbers if length > 1}):
            self.data["frames"] = self.agreed("frames", of_clips)
            self.notes.append("data: each clip is taken at the model's rate, and cut into pieces that cover all of it.")

    def set_resolution(self, sizes: Sequence[Any], buckets: bool, folders: Sequence[str] = ()) -> None:
        """A size is one side, or two. `folders` names the images that each is for, unless all are for the same."""
        shapes = [tuple(map(int, re.findall(r"[1-9]\d{0,4}", re.sub(r"\.\d+", "", str(size)))[:2])) for size in sizes]
        by_folder: dict[str, set[int]] = {}
        for folder, shape in zip_longest(folders, shapes):
            if shape:
                by_folder.setdefault(folder, set()).add(self._side_of(shape))
        sides = sorted(set().union(*by_folder.values()), reverse=True)
        if not sides:
            self.notes.append("resolution: no size is given, so the model's usual one is used.")
            self.data["resolution"] = self.usual.data.resolution
        elif all(len(own) == len(sides) for own in by_folder.values()):
            self.data |= {"resolution": sides[0], "lower_resolutions": sorted(sides[1:])}
        else:
            self.data["resolution"] = self.agreed("resolution", sides)
        if not buckets and any(len(set(shape)) > 1 for shape in shapes):
            self.notes.append("resolution: images keep their own shapes, at about that area, instead of one crop.")
            buckets = True
        self.data["aspect_buckets"] = buckets

    def _side_of(self, shape: tuple[int, ...]) -> int:
        """The side of a square of about this shape's area. A video's trainers round it for themselves."""
        side = shape[0] if len(set(shape)) == 1 else round(math.sqrt(math.prod(shape)) / 64) * 64
        return max(1, round(side / 32)) * 32 if self.family.frames_a_second else side

    def set_tag_shuffle(self, name: str, kept_tags: Sequence[int | None], separators: Iterable[str] = ()) -> None:
        """Takes how many tags each folder's captions keep in front, or None for one whose tags aren't shuffled."""
        if not self.agreed(name, [kept is not None for kept in kept_tags] or [False]):
            return
        kept = self.agreed(f"{name}'s kept tags", [kept for kept in kept_tags if kept is not None])
        self.data |= {"shuffle_tags": True, "keep_tags": kept}
        if any(separator not in ("", ",") for separator in separators):
            self.notes.append(
                f"{name}: here only commas part the tags, and data.keep_tags says how many stay in front."
            )

    def agreed(self, name: str, values: list[Any]) -> Any:
        """One value, where each folder may have its own."""
        if len(set(values)) > 1:
            self.notes.append(
                f"{name}: {values[0]} is used for all the data, which has {listed(map(str, dict.fromkeys(values)))}."
            )
        return values[0]

    def set_optimizer(self, written: str, rate: float, options: Settings, epsilon: float = 1e-8) -> None:
        typed = re.sub(r"[^a-z0-9]|^.*\.|^paged", "", written.lower())
        known = (
            typed if typed in _OPTIMIZERS else next(name for like, name in _NEAREST.items() if re.search(like, typed))
        )
        name, decay = _OPTIMIZERS[known]
        kind = OPTIMIZERS[name]
        if known != typed:
            self.note_a_stand_in(f"optimizer: {name} takes the place of {typed[:30]}, so the rate may not carry over.")
        if (rate < kind.least_rate) if kind.finds_its_rate else (known != typed and rate > 0.01):
            rate = 1.0 if kind.finds_its_rate else _USUAL_RATE
            self.notes.append(f"learning_rate: {rate:g} is used, which suits {name}.")
        betas = [plain(each) for each in re.findall(r"[\d.]+(?:[eE][-+]?\d+)?", str(options.get("betas") or ""))]
        given = {
            "beta1": options.number("beta1", default=0) or next(iter(betas), None),
            "beta2": options.number("beta2", default=0) or next(iter(betas[1:]), None),
            "adam_epsilon": options.number("eps", default=epsilon)
            if known != _WITHOUT_EPSILON and "adam_epsilon" not in kind.ignores
            else None,
            "amsgrad": "amsgrad" in kind.keys and options.flag("amsgrad"),
        }
        self.train |= {
            "optimizer": name,
            "learning_rate": rate,
            "weight_decay": options.number("weight_decay", default=decay),
        }
        self.train |= {key: value for key, value in given.items() if key not in kind.ignores}
        if kind.finds_its_rate:
            if off := [key for key in ("use_bias_correction", "safeguard_warmup") if not options.flag(key)]:
                self.notes.append(f"optimizer: {listed(off)} {'are' if off[1:] else 'is'} always on here.")
        elif "beta1" in kind.ignores and max(options.flag(key) for key in ("relative_step", "scale_parameter")):
            self.train["learning_rate"] = _USUAL_RATE
            self.note_a_stand_in(f"learning_rate: {name}'s relative steps aren't offered, so it is {_USUAL_RATE:g}.")

    def set_length(self, images: float | None = None, epochs: float | None = None) -> None:
        self.length = {"max_images": max(1, round(images))} if images else {"epochs": epochs or 1}

    def set_schedule(self, name: str, warmup_images: float = 0, share: float = 0, cycles: int = 1) -> None:
        """Call it once the length is set."""
        if (name := name.lower()) not in _SCHEDULES:
            self.note_a_stand_in(f"lr_scheduler: constant takes the place of {name[:30]}.")
        most = self.length.get("max_images")
        if most:
            warmup_images, share = min(most, warmup_images or share * most), 0
        self.train |= {
            "lr_scheduler": name if name in _SCHEDULES[2:] else "constant",
            "warmup_images": round(warmup_images),
            "warmup_share": min(share, 0.99),
            "lr_num_cycles": cycles if name == "cosine_with_restarts" else None,
        }

    def set_adapter(self, rank: int, alpha: float | None, targets: Any, init: str = "kaiming") -> None:
        """An alpha that equals the rank goes on following it in the search."""
        alpha = None if alpha in (0, rank) else alpha  # to those trainers, 0 means the rank
        self.train |= {"lora_rank": rank, "lora_alpha": alpha, "lora_targets": targets, "lora_init": init}

    def set_start(self, path: str, takes_its_rank: bool = False) -> None:
        """Names the LoRA that the run goes on from, if there is one. Call it once the adapter is set."""
        self.train["start_from"] = path or None
        if path and takes_its_rank:
            self.train |= {"lora_rank": None, "lora_alpha": None}
            self.notes.append(
                "dim_from_weights: the rank is that LoRA's. If its alpha was another, set train.lora_alpha."
            )

    def make_it_a_lokr(self, factor: float | None, is_whole: bool) -> None:
        """Call it once the adapter and the text encoder are set. A huge rank also means whole matrices."""
        if is_whole or self.train["lora_rank"] > MAX_RANK:
            self.train |= {"lora_rank": MAX_RANK, "lora_alpha": None}
        self.train |= {"lora_variant": "lokr", "lokr_factor": int(factor) if factor and factor > 1 else None}
        self.train |= {"lora_init": None, "text_encoder_lr": None}
        if self.is_unet and isinstance(self.train["lora_targets"], list):
            self.train["lora_targets"] = "blocks"
            self.notes.append("lora_targets: a LoKr adapts the linear layers of every block here, and no convolution.")
        for key in LORA_VARIANTS["lokr"].cannot_use:
            if self.train.pop(key, None):
                self.notes.append(f"{key}: a LoKr is trained without it here.")

    def set_convolutions(self, rank: int, alpha: float, key: str) -> None:
        """Says how a trainer's own rank and alpha for convolutions differ from the adapter's. Call it after that."""
        own_rank = self.train["lora_rank"]
        own_scale = (self.train["lora_alpha"] or own_rank) / own_rank
        if rank != own_rank:
            self.notes.append(f"{key}: convolutions get the rank of {own_rank} too, instead of {rank}.")
        if not math.isclose(alpha / rank, own_scale):
            self.notes.append(
                f"conv_alpha: convolutions get the scale of {own_scale:g} too, instead of {alpha / rank:g}."
            )

    def set_text_encoder(self, is_trained: bool, rate: float | None, also_its_mlp: bool = True) -> None:
        if is_trained and self.family.trainable_encoders:
            has_its_own = rate != self.train["learning_rate"] and not OPTIMIZERS[self.train["optimizer"]].finds_its_rate
            self.train |= {"train_text_encoder": True, "text_encoder_lr": rate if has_its_own else None}
            if also_its_mlp:
                self.notes.append(
                    f"train_text_encoder: only CLIP's attention is trained, and {self.trainer} adds its MLP."
                )

    def set_precision(self, written: str) -> None:
        name = written.lower().replace("_", "").removeprefix("torch.")
        self.train["mixed_precision"] = _PRECISIONS.get(name, "no")
        if name not in _PRECISIONS and name not in _FULL_PRECISIONS:
            self.notes.append(f"mixed_precision: it is off, since {written[:30]} is neither bf16 nor fp16.")

    @property
    def folders(self) -> list[dict[str, Any]]:
        return list(self.data["folders"])

    def entry_in(self, table: dict[str, T]) -> T:
        """This family's entry in a writer's table. Raises if that trainer doesn't train it."""
        if self.family.name not in table:
            raise InputError(f"{self.trainer} has no LoRA training for {self.family.title}. Use another --format.")
        return table[self.family.name]

    def steps(self, recipe: Recipe) -> tuple[int, int]:
        """The optimizer steps of the whole run, and those of its warm-up."""
        return math.ceil(self.length["max_images"] / recipe.batch_size), math.ceil(
            recipe.warmup_images / recipe.batch_size
        )

    @staticmethod
    def schedule(recipe: Recipe) -> str:
        """Under diffusers' name, which the others share."""
        name = recipe.lr_scheduler.replace("one_cycle", "cosine")
        return f"{name}_with_warmup" if name == "constant" and recipe.warmup_images else name

    @staticmethod
    def optimizer_options(recipe: Recipe) -> dict[str, Any]:
        ignores = recipe.optimizer_spec.ignores
        options: dict[str, Any] = {"weight_decay": recipe.weight_decay} | ({"amsgrad": True} if recipe.amsgrad else {})
        if "beta2" not in ignores:
            options["betas"] = recipe.betas
        if "adam_epsilon" not in ignores and recipe.optimizer != _WITHOUT_EPSILON:
            options["eps"] = recipe.adam_epsilon
        if recipe.optimizer_spec.averages and recipe.warmup_images:  # it warms itself up
            options["warmup_steps"] = math.ceil(recipe.warmup_images / recipe.batch_size)
        return options | _FIXED_OPTIONS.get(recipe.optimizer, {})


class Origin(NamedTuple):
    """What a sweep was imported from, read anew."""

    job: TrainingJob
    recipe: Recipe  # as a writer takes it

    def new_name(self, job: TrainingJob, key: str, name: str) -> str:
        """A name for the new run's output, so that it neither replaces nor resumes the run of the user's own file."""
        if "$" in name:
            job.notes.append(f"change its {key} if you have run the original, or this run replaces that one's files.")
            return name
        job.notes.append(f"its {key} ends in -tuned, so that it leaves your earlier run alone.")
        return f"{name.rstrip('/')}-tuned"


class TrialOutput(NamedTuple):
    """Where a trial of `trainer.command` is to write, and what."""

    folder: Path
    checkpoints: int  # evenly spaced, each with its weights and its samples
    prompts_file: Path
    prompts: list[tuple[str, int]]  # each with its seed, which is the same in every trial
    sampling: Sampling
    resolution: int


def family_named(table: dict[str, str], key: str) -> Family:
    """The family that a trainer has this name for. Any that we lack can still be watched, or swept in its trainer."""
    return FAMILIES[table[key]] if key in table else OTHER


def trains_no_denoiser(origin: str, key: str) -> InputError:
    """The refusal of a recipe that trains the text encoder alone."""
    remedy = "Change that, to import it with both trained."
    return InputError(f"{origin}: by its {key}, it doesn't train the denoiser, and here a LoRA always does. {remedy}")


def not_a_lora(origin: str, cause: str) -> InputError:
    remedy = "Only LoRA recipes can be imported. For other training, start from `diffsweep init`."
    return InputError(f"{origin}: doesn't train a LoRA, since {cause}. {remedy}")
