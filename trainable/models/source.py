"""Where a model's parts come from and which family it is, read from its configs without loading weights."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainable.config import DataSettings
from trainable.data.reading import holds_pairs
from trainable.errors import InputError
from trainable.formats.files import digest
from trainable.models.hub import PICKLES, fingerprint, read_config, revision_of
from trainable.models.single_file import SingleFile
from trainable.phrases import listed
from trainable.registry.families import FAMILIES, OTHER, Family, parts_of

REFERENCE_ENCODER = "reference_encoder"  # the part that the sweep file's `image_encoder` names

_SUPPORTED = f"diffsweep trains {listed(family.title for family in FAMILIES.values())}"
_INDEX_FILES = ("model_index.json", "modular_model_index.json")
_TRUSTED_LIBRARIES = ("diffusers", "transformers")
_IMAGE_ENCODER_TYPES = ("clip", "clip_vision_model", "siglip", "siglip_vision_model")

_USUAL_FRAMES_A_SECOND = 16
_WAN_5B_FRAMES_A_SECOND = 24
_WAN_5B_SIDE = 960  # about as many pixels as its 1280 × 704

_DISTILLED_NAME = re.compile(
    r"(turbo|schnell|lightning|(?<![a-z])(hyper|lcm|dmd)(?![a-z]))"
    r"[^/]*(/snapshots/\w+)?/?$",  # in the last part of the path, not counting what the Hub's cache adds
    re.IGNORECASE,
)
_STEPS_IN_A_NAME = re.compile(r"(?<!\d)([1-9]\d?)[-_ ]?step", re.IGNORECASE)


@dataclass(frozen=True)
class ModelSource:
    """Which model a sweep trains, and where each of its parts is loaded from."""

    family: Family
    base: str  # the hub name or folder with the configs, and with the weights that `checkpoint` and `vae` don't give
    checkpoint: str | None  # the path of a model that comes as a single file
    vae: str | None  # a VAE to use in the place of the model's own
    variant: str | None  # of the weights' files, such as "fp16"
    index: dict[str, Any]  # model_index.json: each part's library and class, and the pipeline's settings
    denoiser_config: dict[str, Any]
    flat: bool  # whether it has no subfolders, like old DDPM repositories
    vae_factor: int  # the pixels along each side of one latent
    vae_width: int  # the channels of the VAE's full-size feature maps
    schedule: dict[str, Any]  # changes to the scheduler's config
    revisions: dict[str, str]  # the commit of each Hub name, so that every node and every run loads the same
    fingerprint: str
    image_encoder: str | None
    image_encoder_config: dict[str, Any]
    repository: str | None = None  # where `base` was downloaded from, once it is a folder
    part_variants: dict[str, str | None] = field(default_factory=dict)  # the variant downloaded, by subfolder

    @property
    def name(self) -> str:
        """What messages call the model: its hub name, or the last part of its path."""
        name = self.checkpoint or self.repository or self.base
        return Path(name).name if Path(name).is_absolute() else name

    @property
    def revision(self) -> str | None:
        return self.revisions.get(self.base)

    def for_pairs(self) -> "ModelSource":
        """Returns the same model as an editor of images, if it can be trained either way."""
        return replace(self, family=FAMILIES[self.family.edit_family or self.family.name])

    def for_data(self, settings: DataSettings, skip: tuple[Path, ...] = ()) -> "ModelSource":
        """Returns the model as this data trains it: as an editor, if it can be one and the data has pairs."""
        if self.family.edit_family and holds_pairs(settings, skip):
            return self.for_pairs()
        return self

    def has(self, part: str) -> bool:
        if part == REFERENCE_ENCODER:
            return bool(self.image_encoder)
        return bool(_library_of(part, self.index))

    def subfolder_of(self, part: str) -> str:
        return "" if self.flat else part

    def variant_of(self, part: str) -> str | None:
        """The variant of a part's weights to try first: the one that was downloaded, or else the one asked for."""
        return self.part_variants.get(self.subfolder_of(part), self.variant)

    @property
    def denoisers(self) -> tuple[str, ...]:
        """The parts that denoise. Of two, the first takes the noise levels from `boundary` up."""
        return tuple(part for part in self.family.denoisers if self.has(part))

    @property
    def boundary(self) -> float:
        """The noise level below which a second denoiser takes over."""
        return self.index.get("boundary_ratio") or 0.0

    @property
    def frames_a_second(self) -> int:
        """The rate of its clips, or 0 for a model that makes no video."""
        return _WAN_5B_FRAMES_A_SECOND if self._is_wan_5b else self.family.frames_a_second

    @property
    def _is_wan_5b(self) -> bool:
        # No config gives that model's rate or size, but it alone has a timestep for each token.
        return bool(self.index.get("expand_timesteps"))

    @property
    def is_distilled(self) -> bool:
        """Whether its configs or its name say that it draws in a few steps."""
        configs_say_so = self.index.get("is_distilled") or self.denoiser_config.get("flow_map") or self.fixed_steps
        return bool(configs_say_so or _DISTILLED_NAME.search(self.name))

    @property
    def fixed_steps(self) -> int:
        """How many noise levels it comes with, if any: its pipeline then draws at those, whatever it is asked."""
        return len(self.index.get("sample_sigmas") or ())

    @property
    def distilled_steps(self) -> int:
        """The steps in which it draws if it is distilled: its own, those in its name, or else the usual ones."""
        if self.fixed_steps:
            return self.fixed_steps
        in_its_name = _STEPS_IN_A_NAME.search(self.name)
        return int(in_its_name[1]) if in_its_name else self.family.distilled_steps

    @property
    def starts_from_a_picture(self) -> bool:
        """Whether a sample has an edit's source, a first frame or an IP-Adapter's reference, and so a right answer."""
        return self.family.edits or self.family.animates or bool(self.image_encoder)

    @property
    def size_multiple(self) -> int:
        """Image sides must be multiples of this."""
        if self.family.patch:
            return self.vae_factor * self.family.patch
        if self.family.has_vae:
            return max(8, self.vae_factor)
        return _downscaling(self.denoiser_config)

    @property
    def native_resolution(self) -> int:
        """The side of a square with about as many pixels as the model was trained on."""
        if self._is_wan_5b:
            return _WAN_5B_SIDE
        size = self.denoiser_config.get("sample_size") or self.family.usual_side
        latent_side = size if isinstance(size, int) else min(size)
        return self.vae_factor * latent_side


@dataclass(frozen=True)
class _BasePipeline:
    """The folder or repository whose configs are being read."""

    name: str
    key: str  # the sweep file's key that named it
    revision: str | None

    def config(self, filename: str) -> dict[str, Any] | None:
        return read_config(self.name, filename, self.key, self.revision)

    def error(self, fault: str) -> InputError:
        return InputError.at(self.key, f"{self.name} {fault}")


def unread_model(name: str, makes_video: bool) -> ModelSource:
    """Describes a model that only another trainer loads. Nothing of it is read, so it needn't be on this machine."""
    return ModelSource(
        family=replace(OTHER, frames_a_second=_USUAL_FRAMES_A_SECOND) if makes_video else OTHER,
        base=name,
        checkpoint=None,
        vae=None,
        variant=None,
        index={OTHER.denoiser: ["unknown"]},
        denoiser_config={},
        flat=False,
        vae_factor=1,
        vae_width=0,
        schedule={},
        revisions={},
        fingerprint=digest(Path(name).name),
        image_encoder=None,
        image_encoder_config={},
    )


def read_model(
    model: str,
    base_model: str | None = None,
    vae: str | None = None,
    variant: str | None = None,
    prediction_type: str | None = None,
    image_encoder: str | None = None,
    revisions: Mapping[str, str] | None = None,
) -> ModelSource:
    """Identifies a model from the sweep file's keys of these names. Raises InputError if it can't be trained.

    Each model is given as a hub name or an absolute path. `revisions` has the commits that a sweep started on.
    """
    for key, name in (("model", model), ("vae", vae), ("image_encoder", image_encoder)):
        if name:
            _check_name(key, name)
    single_file = SingleFile.read(model) if Path(model).is_file() else None
    checkpoint = model if single_file else None

    base_key, base_name = _base_of(model, base_model, single_file)
    pinned = _pin_revisions(base_key, base_name, {"vae": vae, "image_encoder": image_encoder}, revisions or {})
    base = _BasePipeline(base_name, base_key, pinned.get(base_name))

    index = _read_index(base)
    candidates = _families_of_the_pipeline(base, index)
    denoiser_config, flat = _read_denoiser_config(base, candidates[0].denoiser)
    family = _family_by_channels(base, candidates, denoiser_config.get("in_channels"))
    index |= _tokenizers_for_processors(family)

    flaw = _why_unsupported(family, index, denoiser_config)
    if flaw:
        raise base.error(f"{flaw}, and {_SUPPORTED}.")
    if single_file and family.second_denoiser and _library_of(family.second_denoiser, index):
        message = f"{base.name} has two denoisers, and a single file holds one. Name the whole pipeline."
        raise InputError.at("model", message)
    if vae:
        _check_replacement_vae(vae, family, pinned.get(vae))
    if not single_file:
        _check_for_safetensors(base, "" if flat else family.denoiser)
    vae_config = _read_vae_config(base) if family.has_vae else None

    schedule = _schedule_changes(family, single_file, prediction_type)
    adjustments = _adjustments(base, schedule, single_file)
    files = [fingerprint(name) for name in (base.name, checkpoint, vae, image_encoder) if name]
    return ModelSource(
        family=family,
        base=base.name,
        checkpoint=checkpoint,
        vae=vae,
        variant=variant,
        index=index,
        denoiser_config=denoiser_config,
        flat=flat,
        vae_factor=_downscaling(vae_config) if vae_config else 1,
        vae_width=_block_widths(vae_config)[0] if vae_config else 0,
        schedule=schedule,
        revisions=pinned,
        fingerprint=digest(files, variant, *adjustments),
        image_encoder=image_encoder,
        image_encoder_config=_read_image_encoder_config(image_encoder, pinned) if image_encoder else {},
    )


def _check_name(key: str, name: str) -> None:
    if name.lower().endswith(PICKLES):
        raise InputError.at(key, f"{name} is a pickle, which can run code when loaded. Convert it to .safetensors.")
    if name.lower().endswith(".gguf"):
        raise InputError.at(key, f"{name} is packed for inference. Name the .safetensors file that it was made from.")
    if Path(name).is_absolute() and not Path(name).exists():
        raise InputError.at(key, f"{name} doesn't exist. Relative paths start at the sweep file's folder.")


def _base_of(model: str, base_model: str | None, single_file: SingleFile | None) -> tuple[str, str]:
    """Returns the key that names the pipeline with the model's configs, and that pipeline's name."""
    if single_file:
        return "base_model", base_model or single_file.guess_its_base()
    if base_model:
        raise InputError.at("base_model", "only applies when model is a single .safetensors file. Remove it.")
    return "model", model


def _pin_revisions(
    base_key: str, base: str, extras: Mapping[str, str | None], known: Mapping[str, str]
) -> dict[str, str]:
    """Returns the commit of each name that is on the Hub: the known one, or else the one that it stands for now."""
    lookups = [(base_key, base, filename) for filename in _INDEX_FILES]
    lookups += [(key, name, "config.json") for key, name in extras.items() if name]
    pinned: dict[str, str] = {}
    for key, name, filename in lookups:
        if name in pinned:
            continue
        commit = known.get(name) or revision_of(name, filename, key)
        if commit:
            pinned[name] = commit
    return pinned


def _read_index(base: _BasePipeline) -> dict[str, Any]:
    for filename in _INDEX_FILES:
        index = base.config(filename)
        if index:
            return {name: _plain_entry(entry) for name, entry in index.items()}
    raise base.error("has no model_index.json. Name a whole diffusers pipeline or a .safetensors file, and not a LoRA.")


def _plain_entry(entry: Any) -> Any:
    """Reduces a modular pipeline's entry for a part to its library and class, which may be only among its options."""
    match entry:
        case [library, class_name, dict(options)]:
            return options.get("type_hint") or [library, class_name]
    return entry


def _library_of(part: str, index: dict[str, Any]) -> str | None:
    """The library that defines a part, or None if the pipeline doesn't have that part."""
    return index.get(part, [None])[0]


def _families_of_the_pipeline(base: _BasePipeline, index: dict[str, Any]) -> list[Family]:
    pipeline = index.get("_class_name")
    families = [family for family in FAMILIES.values() if pipeline in family.pipelines]
    if not families:
        raise base.error(f"is a {pipeline}, and {_SUPPORTED}.")
    return families


def _read_denoiser_config(base: _BasePipeline, denoiser: str) -> tuple[dict[str, Any], bool]:
    """Returns the denoiser's config, and whether the pipeline is flat, with that config at its top."""
    in_its_subfolder = base.config(f"{denoiser}/config.json")
    config = in_its_subfolder or base.config("config.json")
    if config is None:
        raise base.error(f"has no {denoiser}/config.json. Download the model again.")
    return config, in_its_subfolder is None


def _family_by_channels(base: _BasePipeline, candidates: list[Family], in_channels: int | None) -> Family:
    """Tells apart the families that share a pipeline, as SD and its edit models do."""
    for family in candidates:
        if in_channels in family.channels:
            return family
    raise base.error(f"takes {in_channels} input channels (an inpainting, depth or control model?), and {_SUPPORTED}.")


def _why_unsupported(family: Family, index: dict[str, Any], denoiser_config: dict[str, Any]) -> str | None:
    if denoiser_config.get("quantization_config"):
        return "is quantised"
    if denoiser_config.get("pos_embed_seq_len"):
        return "starts from a first and a last frame"
    if denoiser_config.get("num_class_embeds") or denoiser_config.get("time_cond_proj_dim"):
        return "needs a class label or a distilled guidance input"
    if family.denoiser not in index:
        return f"lists no {family.denoiser}"
    if "scheduler" not in index and not family.built_in_shift:
        return "lists no scheduler"
    if "scheduler" in index and str(index["scheduler"][1]).startswith("EDM"):
        return "uses EDM preconditioning"
    for part in (*family.denoisers, "scheduler", "vae", *parts_of(family.encoders), *family.picture_parts):
        library = _library_of(part, index)
        if library is not None and library not in _TRUSTED_LIBRARIES:
            return f"brings its own code for {part}, which is never run"
    return None


def _tokenizers_for_processors(family: Family) -> dict[str, list[str]]:
    """Index entries that load only the tokenizer of a processor, whose other parts would need torchvision."""
    encoders = [encoder for encoder in family.encoders if encoder.has_a_processor]
    return {encoder.tokenizer: ["transformers", "AutoTokenizer"] for encoder in encoders}


def _check_replacement_vae(vae: str, family: Family, revision: str | None) -> None:
    if not family.has_vae:
        raise InputError.at("vae", "this model works on pixels and has no VAE. Remove it.")
    if not Path(vae).is_file() and read_config(vae, "config.json", "vae", revision) is None:
        raise InputError.at("vae", f"{vae} has no config.json. Name the VAE's own repository, folder or file.")


def _check_for_safetensors(base: _BasePipeline, subfolder: str) -> None:
    """Refuses a local denoiser without safetensors. A repository's files are checked when its download is chosen."""
    folder = Path(base.name, subfolder)
    if folder.is_absolute() and not any(folder.glob("*.safetensors")):
        message = f"{folder} has no .safetensors weights. Pickled ones are never loaded: convert them."
        raise InputError.at(base.key, message)


def _read_vae_config(base: _BasePipeline) -> dict[str, Any]:
    config = base.config("vae/config.json")
    if config is None:
        or_else = "" if Path(base.name).is_absolute() else ", or it can't be fetched just now"
        raise base.error(f"has no vae/config.json{or_else}. Name a whole pipeline, with its VAE and its text encoder.")
    return config


def _read_image_encoder_config(name: str, revisions: Mapping[str, str]) -> dict[str, Any]:
    config = read_config(name, "config.json", "image_encoder", revisions.get(name))
    if not config:
        fault = "has no config.json, or it can't be fetched"
    elif config.get("model_type") not in _IMAGE_ENCODER_TYPES:
        fault = f"is a {config.get('model_type')} model"
    else:
        return config
    raise InputError.at("image_encoder", f"{name} {fault}. Name a CLIP or SigLIP model's repository or folder.")


def _schedule_changes(family: Family, single_file: SingleFile | None, prediction_type: str | None) -> dict[str, Any]:
    """What a single file's marks, and then the sweep file, change in the scheduler's config."""
    changes = single_file.schedule if single_file else {}
    if not prediction_type:
        return changes
    if family.is_flow:
        raise InputError.at("prediction_type", f"a {family.name} model always predicts the flow. Remove it.")
    return changes | {"prediction_type": prediction_type}


def _adjustments(base: _BasePipeline, schedule: dict[str, Any], single_file: SingleFile | None) -> list[object]:
    """What else a fingerprint must cover, because it makes the same files another model. Most models have none."""
    adjustments: list[object] = []
    if schedule:
        usual = base.config("scheduler/scheduler_config.json") or {}
        if any(usual.get(name) != value for name, value in schedule.items()):
            adjustments.append(schedule)
    if single_file and single_file.is_scaled:
        adjustments.append("scaled")
    return adjustments


def _block_widths(config: dict[str, Any]) -> list[int]:
    """The channels of each block of a VAE or a UNet."""
    return config.get("block_out_channels") or [config["base_dim"] * multiple for multiple in config["dim_mult"]]


def _downscaling(config: dict[str, Any]) -> int:
    """How many times a VAE or a UNet shrinks a side. Unless its config says, each block after the first halves it."""
    return config.get("scale_factor_spatial") or 2 ** (len(_block_widths(config)) - 1)
