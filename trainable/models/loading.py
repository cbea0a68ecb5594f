"""Loading one part of a pipeline from this machine's disk, from safetensors only."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from diffusers.loaders.single_file_utils import SingleFileComponentError
from safetensors import SafetensorError

from trainable.errors import InputError, Problem
from trainable.models.layers import hollow_part, part_class
from trainable.models.original_layout import part_weights
from trainable.models.references import ReferenceEncoder, encoder_class, encoder_config
from trainable.models.source import REFERENCE_ENCODER, ModelSource
from trainable.models.stored_layers import Storage
from trainable.models.streaming import stream_part
from trainable.models.whole_files import shards_in, variants_to_try
from trainable.phrases import counted, first_few

for _library in (diffusers, transformers):
    _library.utils.logging.set_verbosity_error()
    _library.utils.logging.disable_progress_bar()
# diffusers warns of its own calls: to the Hub's client, and in the SDXL pipeline.
warnings.filterwarnings("ignore", "The `local_dir_use_symlinks` argument|`upcast_vae` is deprecated")


def load_part(source: ModelSource, name: str, dtype: torch.dtype, notes: list[str]) -> Any:
    with _blaming_its_files(source, name):
        return _load(source, name, dtype, notes)


def load_quantized_part(
    source: ModelSource, name: str, dtype: torch.dtype, notes: list[str], storage: Storage, device: torch.device
) -> Any:
    """For a part that `is_streamed`. Its packed layers go straight to the device."""
    subfolder = "" if source.flat else name
    with _blaming_its_files(source, name):
        files = shards_in(Path(source.base, subfolder), source.part_variants.get(subfolder, source.variant))
        part, missing, unused = stream_part(source, name, files, dtype, storage, device)
    _account_for(f"the {name} of {source.base}", missing, unused, notes)
    return part


@contextmanager
def _blaming_its_files(source: ModelSource, name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, SingleFileComponentError) as error:
        remedy = "Are its files whole?"
        remedy = "Is base_model the model that this file was made from?" if source.checkpoint else remedy
        raise InputError(Problem(f"can't load the {name} of {source.name}: {error} {remedy}", "model")) from error


def _load(source: ModelSource, name: str, dtype: torch.dtype, notes: list[str]) -> Any:
    if name == REFERENCE_ENCODER:
        folder = str(source.image_encoder)
        encoder = _from_folder(encoder_class(source), folder, [], config=encoder_config(source), dtype=dtype)
        return ReferenceEncoder(source, encoder)  # its text half is left out, which needs no note
    if name == "scheduler" and not source.has(name) and source.family.built_in_shift:
        return diffusers.FlowMatchEulerDiscreteScheduler(shift=source.family.built_in_shift)
    kind = stills_processor() if name == "processor" else part_class(source, name)
    place = {"subfolder": "" if source.flat else name}
    if name == "scheduler":
        return _rescheduled(kind.from_pretrained(source.base, **place), source.schedule)
    if not issubclass(kind, torch.nn.Module):
        return kind.from_pretrained(source.base, **place)
    if name == "vae" and source.vae:
        if Path(source.vae).is_file():
            return kind.from_single_file(source.vae, config=source.base, subfolder="vae", dtype=dtype)
        return _from_folder(kind, source.vae, notes, dtype=dtype)
    if not source.checkpoint or (weights := part_weights(source, name, dtype)) is None:
        variant = source.part_variants.get(place["subfolder"], source.variant)
        return _from_folder(kind, source.base, notes, variant, **place, dtype=dtype)
    part = hollow_part(source, name)
    if isinstance(part, transformers.PreTrainedModel):  # which keeps some layers of T5 in fp32
        return kind.from_pretrained(None, config=part.config, state_dict=weights, dtype=dtype)
    part.load_state_dict(weights, strict=False, assign=True)
    return torch.nn.Module.to(part, dtype)


def _from_folder(kind: Any, folder: str, notes: list[str], variant: str | None = None, **options: Any) -> Any:
    part, account = _any_variant(
        partial(kind.from_pretrained, folder, use_safetensors=True, output_loading_info=True, **options), variant
    )
    name = f"the {options.get('subfolder') or 'model'} of {folder}"
    _account_for(name, account["missing_keys"], account["unexpected_keys"], notes)
    return part


def _account_for(name: str, missing_keys: Iterable[str], unexpected_keys: Iterable[str], notes: list[str]) -> None:
    """The libraries only log a weight that is missing, and start it at random."""
    if missing := sorted(missing_keys):
        raise InputError.at("model", f"{name} lacks {first_few(missing, 3)}. Download it again.")
    if unused := sorted(key for key in unexpected_keys if not key.endswith("position_ids")):
        notes.append(f"{name} has {counted(len(unused), 'tensor')} that won't be used: {first_few(unused, 3)}.")


def _any_variant(load: Callable[..., Any], variant: str | None) -> Any:
    """Loads the first variant that is there, or raises the error of the one that was asked for."""
    errors = []
    for each in variants_to_try(variant):
        try:
            return load(variant=each)
        except OSError as error:
            errors.append(error)
    raise errors[0]


@cache
def stills_processor() -> Any:
    """Qwen-VL's processor without its part for video, which alone needs torchvision."""

    class StillsProcessor(transformers.Qwen2VLProcessor):
        """Qwen's processor of text and pictures, without its part for video."""

        def __init__(self, image_processor: Any, tokenizer: Any, chat_template: Any = None, **_: Any) -> None:
            self.image_token, self.image_token_id = "<|image_pad|>", tokenizer.convert_tokens_to_ids("<|image_pad|>")
            transformers.ProcessorMixin.__init__(self, image_processor, tokenizer, chat_template=chat_template)

    return StillsProcessor


def _rescheduled(scheduler: Any, changes: dict[str, Any]) -> Any:
    """DDIM stands in for a sampler that can't make the changes."""
    can = changes.keys() <= inspect.signature(type(scheduler)).parameters.keys()
    kind = type(scheduler) if can else diffusers.DDIMScheduler
    return (
        kind.from_config(scheduler.config, **changes, **({} if can else {"clip_sample": False}))
        if changes
        else scheduler
    )
