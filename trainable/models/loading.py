"""Loading one part of a pipeline, from safetensors only."""

import importlib
import inspect
import warnings
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from diffusers.loaders.single_file_utils import SingleFileComponentError
from safetensors import SafetensorError, safe_open

from trainable.errors import InputError, Problem
from trainable.models.families import Parts
from trainable.models.source import ModelSource

for _library in (diffusers, transformers):
    _library.utils.logging.set_verbosity_error()
    _library.utils.logging.disable_progress_bar()
# diffusers warns of its own calls: to the Hub's client, and in the SDXL pipeline.
warnings.filterwarnings("ignore", "The `local_dir_use_symlinks` argument|`upcast_vae` is deprecated")


def part_class(source: ModelSource, name: str) -> Any:
    library, class_name = source.index[name]  # read_model has checked that the library is one of the two above
    return getattr(importlib.import_module(library), class_name)


def load_part(source: ModelSource, name: str, dtype: torch.dtype) -> Any:
    try:
        return _load(source, name, dtype)
    except (OSError, SafetensorError, SingleFileComponentError) as error:
        remedy = "If its files are named like *.fp16.safetensors, add `variant: fp16`."
        remedy = "Is base_model the model that this file was made from?" if source.checkpoint else remedy
        raise InputError(Problem(f"can't load the {name} of {source.name}: {error} {remedy}", "model")) from error


def assemble(source: ModelSource, parts: Parts) -> Any:
    """The family's stock pipeline around `parts`."""
    pipeline_class = getattr(diffusers, source.family.pipelines[0])
    parameters = inspect.signature(pipeline_class).parameters
    settings = {name: source.index[name] for name in ("force_zeros_for_empty_prompt",) if name in source.index}
    settings |= {"requires_safety_checker": False, "add_watermarker": False}
    required = {name: None for name, parameter in parameters.items() if parameter.default is parameter.empty}
    pipeline = pipeline_class(**required | parts | {name: settings[name] for name in settings if name in parameters})
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def _load(source: ModelSource, name: str, dtype: torch.dtype) -> Any:
    kind = part_class(source, name)
    subfolder = "" if source.flat else name
    if not issubclass(kind, torch.nn.Module):
        return kind.from_pretrained(source.base, subfolder=subfolder)
    if name == "vae" and source.vae:
        if Path(source.vae).is_file():
            return kind.from_single_file(source.vae, config=source.base, subfolder="vae", dtype=dtype)
        return kind.from_pretrained(source.vae, dtype=dtype, use_safetensors=True)
    if source.checkpoint and (part := _from_checkpoint(source, name, dtype)) is not None:
        return part
    return kind.from_pretrained(
        source.base, subfolder=subfolder, dtype=dtype, variant=source.variant, use_safetensors=True
    )


def _from_checkpoint(source: ModelSource, name: str, dtype: torch.dtype) -> Any:
    """The part as a single-file checkpoint holds it, or None if it lacks it."""
    if name == source.family.denoiser:
        return part_class(source, name).from_single_file(
            source.checkpoint, config=source.base, subfolder=name, dtype=dtype
        )
    with safe_open(str(source.checkpoint), "pt") as file:
        if not any(key.startswith(_prefixes(source, name)) for key in file.keys()):  # noqa: SIM118
            return None
    # Text encoders have no single-file loader of their own, so ask the pipeline's for this part alone.
    others = {
        part: None
        for part, entry in source.index.items()
        if isinstance(entry, list) and part not in (name, "scheduler")
    }
    pipeline_class = getattr(diffusers, source.family.pipelines[0])
    return getattr(pipeline_class.from_single_file(source.checkpoint, config=source.base, dtype=dtype, **others), name)


def _prefixes(source: ModelSource, name: str) -> tuple[str, ...]:
    """Where the original checkpoint layouts keep a part."""
    if name == "vae":
        return ("first_stage_model.", "vae.")
    return next(encoder.checkpoint_prefixes for encoder in source.family.encoders if encoder.part == name)
