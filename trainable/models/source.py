"""Where a model's parts come from and which family it is, read from its configs without loading weights."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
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

REFERENCE_ENCODER = "reference_encoder"  # the part that `image_encoder` names

_SUPPORTED = f"diffsweep trains {listed(family.title for family in FAMILIES.values())}"
_INDEX_FILES = ("model_index.json", "modular_model_index.json")
_RATE_OF_THE_5B = 24
_SIDE_OF_THE_5B = 960  # about as many pixels as its 1280 × 704
_USUAL_RATE = 16  # frames a second
_IMAGE_ENCODERS = ("clip", "clip_vision_model", "siglip", "siglip_vision_model")
# As those whose configs don't say so are named, in the last part of a path or of one in the Hub's cache.
_DISTILLED = re.compile(
    r"(turbo|schnell|lightning|(?<![a-z])(hyper|lcm|dmd)(?![a-z]))[^/]*(/snapshots/\w+)?/?$", re.IGNORECASE
)


@dataclass(frozen=True)
class ModelSource:
    """Which model a sweep trains, and where each of its parts is loaded from."""

    family: Family
    base: str  # the hub name or folder with the configs, and with the weights that `checkpoint` and `vae` don't give
    checkpoint: str | None
    vae: str | None
    variant: str | None
    index: dict[str, Any]  # model_index.json
    denoiser_config: dict[str, Any]
    flat: bool  # old DDPM repositories have no subfolders
    vae_factor: int
    vae_width: int  # the channels of its full-size feature maps
    schedule: dict[str, Any]  # changes to the scheduler's config
    revisions: dict[str, str]  # the commit of each Hub name, so that every node and every run loads the same
    fingerprint: str
    image_encoder: str | None
    image_encoder_config: dict[str, Any]
    repository: str | None = None  # that `base` was downloaded from, once it is a folder
    part_variants: dict[str, str | None] = field(default_factory=dict)  # of each folder that has been downloaded

    @property
    def name(self) -> str:
        name = self.checkpoint or self.repository or self.base
        return Path(name).name if Path(name).is_absolute() else name

    @property
    def revision(self) -> str | None:
        return self.revisions.get(self.base)

    def for_pairs(self) -> "ModelSource":
        """The same model as an editor of images, if it can be trained either way."""
        return replace(self, family=FAMILIES[self.family.edit_family or self.family.name])

    def for_data(self, settings: DataSettings, skip: tuple[Path, ...] = ()) -> "ModelSource":
        """The model as this data trains it: as an editor, if it can be one and the data has pairs."""
        return self.for_pairs() if self.family.edit_family and holds_pairs(settings, skip) else self

    def has(self, part: str) -> bool:
        return bool(self.image_encoder if part == REFERENCE_ENCODER else self.index.get(part, [None])[0])

    @property
    def denoisers(self) -> tuple[str, ...]:
        """The parts that denoise. Of two, the first takes the noise levels from `boundary` up."""
        return tuple(filter(self.has, self.family.denoisers))

    @property
    def boundary(self) -> float:
        return self.index.get("boundary_ratio") or 0.0

    @property
    def frames_a_second(self) -> int:
        """The rate of its clips, or 0 for a model that makes no video."""
        return _RATE_OF_THE_5B if self._is_wans_5b else self.family.frames_a_second

    @property
    def _is_wans_5b(self) -> bool:
        """No config gives that model's rate or size, but it alone has a timestep for each token."""
        return bool(self.index.get("expand_timesteps"))

    @property
    def is_distilled(self) -> bool:
        says_so = self.index.get("is_distilled") or self.denoiser_config.get("flow_map")
        return bool(says_so or self.fixed_steps or _DISTILLED.search(self.name))

    @property
    def fixed_steps(self) -> int:
        """How many noise levels it comes with, if any: its pipeline then draws at those, whatever it is asked."""
        return len(self.index.get("sample_sigmas") or ())

    @property
    def distilled_steps(self) -> int:
        """The steps in which it draws if it is distilled: its own, those in its name, or else the usual ones."""
        named = re.search(r"(?<!\d)([1-9]\d?)[-_ ]?step", self.name, re.IGNORECASE)
        return self.fixed_steps or (int(named[1]) if named else self.family.distilled_steps)

    @property
    def starts_from_a_picture(self) -> bool:
        """An edit's source, a clip's first frame or an IP-Adapter's reference, so each sample has a right answer."""
        return self.family.edits or self.family.animates or bool(self.image_encoder)

    @property
    def size_multiple(self) -> int:
        """Image sides must be multiples of this."""
        if self.family.patch:
            return self.vae_factor * self.family.patch
        return max(8, self.vae_factor) if self.family.has_vae else _shrinkage(self.denoiser_config)

    @property
    def native_resolution(self) -> int:
        """The side of a square with about as many pixels as the model was trained on."""
        if self._is_wans_5b:
            return _SIDE_OF_THE_5B
        size = self.denoiser_config.get("sample_size") or self.family.usual_side
        return self.vae_factor * (size if isinstance(size, int) else min(size))


def unread_model(name: str, makes_video: bool) -> ModelSource:
    """A model that only another trainer loads. Nothing of it is read, so it needn't be on this machine."""
    return ModelSource(
        family=replace(OTHER, frames_a_second=_USUAL_RATE) if makes_video else OTHER,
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
    """Each argument is a hub name or an absolute path."""
    for key, name in (("model", model), ("vae", vae), ("image_encoder", image_encoder)):
        if name and name.lower().endswith(PICKLES):
            raise InputError.at(key, f"{name} is a pickle, which can run code when loaded. Convert it to .safetensors.")
        if name and name.lower().endswith(".gguf"):
            raise InputError.at(
                key, f"{name} is packed for inference. Name the .safetensors file that it was made from."
            )
        if name and Path(name).is_absolute() and not Path(name).exists():
            raise InputError.at(key, f"{name} doesn't exist. Relative paths start at the sweep file's folder.")
    checkpoint = model if Path(model).is_file() else None
    if base_model and not checkpoint:
        raise InputError.at("base_model", "only applies when model is a single .safetensors file. Remove it.")
    single = SingleFile.read(checkpoint) if checkpoint else None
    base, key = (base_model or single.guess_its_base(), "base_model") if single else (model, "model")

    others = {"vae": vae, "image_encoder": image_encoder}
    firsts = [(base, index_file, key) for index_file in _INDEX_FILES]
    firsts += [(name, "config.json", each) for each, name in others.items() if name]
    pinned: dict[str, str] = {}
    for name, file, its_key in firsts:
        if commit := pinned.get(name) or (revisions or {}).get(name) or revision_of(name, file, its_key):
            pinned[name] = commit
    config_of = partial(read_config, base, key=key, revision=pinned.get(base))
    index = next(filter(None, map(config_of, _INDEX_FILES)), None)
    if index is None:
        remedy = "Name a whole diffusers pipeline or a .safetensors file, and not a LoRA."
        raise InputError.at(key, f"{base} has no model_index.json. {remedy}")
    index = {name: _part_in_the_index(entry) for name, entry in index.items()}
    candidates = [family for family in FAMILIES.values() if index.get("_class_name") in family.pipelines]
    if not candidates:
        raise InputError.at(key, f"{base} is a {index.get('_class_name')}, and {_SUPPORTED}.")
    family = candidates[0]
    # A processor's parts for pictures need torchvision.
    index |= {each.tokenizer: ["transformers", "AutoTokenizer"] for each in family.encoders if each.has_a_processor}
    nested = config_of(f"{family.denoiser}/config.json")
    config = nested or config_of("config.json")
    if config is None:
        raise InputError.at(key, f"{base} has no {family.denoiser}/config.json. Download the model again.")
    family = next((each for each in candidates if config.get("in_channels") in each.channels), family)
    if flaw := _unsupported(family, index, config):
        raise InputError.at(key, f"{base} {flaw}, and {_SUPPORTED}.")
    if checkpoint and index.get(family.second_denoiser or "", [None])[0]:
        raise InputError.at("model", f"{base} has two denoisers, and a single file holds one. Name the whole pipeline.")
    if vae and not family.has_vae:
        raise InputError.at("vae", "this model works on pixels and has no VAE. Remove it.")
    if vae and not Path(vae).is_file() and read_config(vae, "config.json", "vae", pinned.get(vae)) is None:
        raise InputError.at("vae", f"{vae} has no config.json. Name the VAE's own repository, folder or file.")
    denoiser_folder = Path(base, family.denoiser if nested else "")
    if not checkpoint and denoiser_folder.is_absolute() and not any(denoiser_folder.glob("*.safetensors")):
        raise InputError.at(
            key, f"{denoiser_folder} has no .safetensors weights. Pickled ones are never loaded: convert them."
        )

    vae_config = config_of("vae/config.json") if family.has_vae else None
    if family.has_vae and vae_config is None:
        cause = "has no vae/config.json" + ("" if Path(base).is_absolute() else ", or it can't be fetched just now")
        raise InputError.at(key, f"{base} {cause}. Name a whole pipeline, with its VAE and its text encoder.")
    if prediction_type and family.is_flow:
        raise InputError.at("prediction_type", f"a {family.name} model always predicts the flow. Remove it.")
    schedule = (single.schedule if single else {}) | ({"prediction_type": prediction_type} if prediction_type else {})
    own = config_of("scheduler/scheduler_config.json") or {} if schedule else {}
    readings: list[object] = []
    if any(own.get(name) != value for name, value in schedule.items()):
        readings.append(schedule)
    if single and single.is_scaled:
        readings.append("scaled")
    return ModelSource(
        family=family,
        base=base,
        checkpoint=checkpoint,
        vae=vae,
        variant=variant,
        index=index,
        denoiser_config=config,
        flat=nested is None,
        vae_factor=_shrinkage(vae_config) if vae_config else 1,
        vae_width=_widths(vae_config)[0] if vae_config else 0,
        schedule=schedule,
        revisions=pinned,
        fingerprint=digest(
            [fingerprint(name) for name in (base, checkpoint, vae, image_encoder) if name], variant, *readings
        ),
        image_encoder=image_encoder,
        image_encoder_config=_image_encoder_config(image_encoder, pinned) if image_encoder else {},
    )


def _part_in_the_index(entry: Any) -> Any:
    """A part's library and class, which a modular pipeline's index may give only among its loading options."""
    is_modular = isinstance(entry, list) and len(entry) == 3 and isinstance(entry[2], dict)
    return entry[2].get("type_hint") or entry[:2] if is_modular else entry


def _image_encoder_config(name: str, revisions: Mapping[str, str]) -> dict[str, Any]:
    config = read_config(name, "config.json", "image_encoder", revisions.get(name))
    if config is None or config.get("model_type") not in _IMAGE_ENCODERS:
        fault = f"is a {config.get('model_type')} model" if config else "has no config.json, or it can't be fetched"
        raise InputError.at("image_encoder", f"{name} {fault}. Name a CLIP or SigLIP model's repository or folder.")
    return config


def _widths(config: dict[str, Any]) -> list[int]:
    return config.get("block_out_channels") or [config["base_dim"] * each for each in config["dim_mult"]]


def _shrinkage(config: dict[str, Any]) -> int:
    """Each block after the first halves the side, unless the config says otherwise."""
    return config.get("scale_factor_spatial") or 2 ** (len(_widths(config)) - 1)


def _unsupported(family: Family, index: dict[str, Any], config: dict[str, Any]) -> str | None:
    if config.get("in_channels") not in family.channels:
        return f"takes {config.get('in_channels')} input channels (an inpainting, depth or control model?)"
    if config.get("quantization_config"):
        return "is quantised"
    if config.get("pos_embed_seq_len"):
        return "starts from a first and a last frame"
    if config.get("num_class_embeds") or config.get("time_cond_proj_dim"):
        return "needs a class label or a distilled guidance input"
    for part in (family.denoiser,) if family.built_in_shift else (family.denoiser, "scheduler"):
        if part not in index:
            return f"lists no {part}"
    if str(index.get("scheduler", ["", ""])[1]).startswith("EDM"):
        return "uses EDM preconditioning"
    for part in (*family.denoisers, "scheduler", "vae", *parts_of(family.encoders), *family.picture_parts):
        if index.get(part, [None])[0] not in ("diffusers", "transformers", None):
            return f"brings its own code for {part}, which is never run"
    return None
