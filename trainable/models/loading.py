"""Loading one part of a pipeline from this machine's disk, from safetensors only."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from diffusers.loaders.single_file_utils import SingleFileComponentError
from safetensors import SafetensorError

from trainable.errors import InputError
from trainable.models.layers import hollow_part, part_class
from trainable.models.original_layout import Weights, part_weights
from trainable.models.references import ReferenceEncoder, encoder_class, encoder_config
from trainable.models.source import REFERENCE_ENCODER, ModelSource
from trainable.models.stored_layers import Storage
from trainable.models.streaming import stream_part
from trainable.models.weight_files import Variant, files_to_load, variants_to_try
from trainable.phrases import counted, first_few

for _library in (diffusers, transformers):
    _library.utils.logging.set_verbosity_error()
    _library.utils.logging.disable_progress_bar()
# diffusers warns of its own calls: to the Hub's client, and in the SDXL pipeline.
warnings.filterwarnings("ignore", "The `local_dir_use_symlinks` argument|`upcast_vae` is deprecated")


def load_part(source: ModelSource, name: str, dtype: torch.dtype, notes: list[str]) -> Any:
    """Loads a part into the host's memory. A warning about tensors that it doesn't use is added to `notes`."""
    with _blaming_its_files(source, name):
        if name == REFERENCE_ENCODER:
            return _load_reference_encoder(source, dtype)
        if name == "scheduler":
            return _load_scheduler(source)
        kind = stills_processor() if name == "processor" else part_class(source, name)
        if issubclass(kind, torch.nn.Module):
            return _load_network(source, name, dtype, notes)
        return kind.from_pretrained(source.base, subfolder=source.subfolder_of(name))


def load_quantized_part(
    source: ModelSource, name: str, dtype: torch.dtype, notes: list[str], storage: Storage, device: torch.device
) -> Any:
    """Loads a part that `is_streamed`. Its quantised layers go straight to the device, unless they are offloaded."""
    with _blaming_its_files(source, name):
        files = files_to_load(Path(source.base, source.subfolder_of(name)), source.variant_of(name))
        part, missing_keys, unexpected_keys = stream_part(source, name, files, dtype, storage, device)
    _check_keys(f"the {name} of {source.base}", missing_keys, unexpected_keys, notes)
    return part


@cache
def stills_processor() -> Any:
    """Returns a class like Qwen-VL's processor, without its part for video, which alone needs torchvision."""

    class StillsProcessor(transformers.Qwen2VLProcessor):
        """Qwen's processor of text and pictures."""

        def __init__(self, image_processor: Any, tokenizer: Any, chat_template: Any = None, **_: Any) -> None:
            self.image_token = "<|image_pad|>"
            self.image_token_id = tokenizer.convert_tokens_to_ids(self.image_token)
            transformers.ProcessorMixin.__init__(self, image_processor, tokenizer, chat_template=chat_template)

    return StillsProcessor


@contextmanager
def _blaming_its_files(source: ModelSource, name: str) -> Iterator[None]:
    """Turns the libraries' errors about a part's files into a message about the sweep's `model`."""
    try:
        yield
    except (OSError, ValueError, SafetensorError, SingleFileComponentError) as error:
        hint = "Is base_model the model that this file was made from?" if source.checkpoint else "Are its files whole?"
        raise InputError.at("model", f"can't load the {name} of {source.name}: {error} {hint}") from error


def _load_reference_encoder(source: ModelSource, dtype: torch.dtype) -> ReferenceEncoder:
    ignored_notes: list[str] = []  # a whole CLIP's text half is left out on purpose
    folder, config = str(source.image_encoder), encoder_config(source)
    encoder = _from_folder(encoder_class(source), folder, ignored_notes, config=config, dtype=dtype)
    return ReferenceEncoder(source, encoder)


def _load_scheduler(source: ModelSource) -> Any:
    """Loads the model's scheduler, with the changes in `source.schedule`."""
    if not source.has("scheduler") and source.family.built_in_shift:
        return diffusers.FlowMatchEulerDiscreteScheduler(shift=source.family.built_in_shift)
    kind = part_class(source, "scheduler")
    scheduler = kind.from_pretrained(source.base, subfolder=source.subfolder_of("scheduler"))
    if not source.schedule:
        return scheduler
    if source.schedule.keys() <= inspect.signature(kind).parameters.keys():
        return kind.from_config(scheduler.config, **source.schedule)
    # DDIM stands in for a sampler that can't make the changes.
    return diffusers.DDIMScheduler.from_config(scheduler.config, **source.schedule, clip_sample=False)


def _load_network(source: ModelSource, name: str, dtype: torch.dtype, notes: list[str]) -> Any:
    """Takes a part's weights from the first place that has them: the sweep's own VAE, its single file, or the base."""
    kind = part_class(source, name)
    if name == "vae" and source.vae:
        if Path(source.vae).is_file():
            return kind.from_single_file(source.vae, config=source.base, subfolder="vae", dtype=dtype)
        return _from_folder(kind, source.vae, notes, dtype=dtype)
    if source.checkpoint:
        weights = part_weights(source, name, dtype)
        if weights is not None:
            return _from_weights(hollow_part(source, name), weights, dtype)
    variant, subfolder = source.variant_of(name), source.subfolder_of(name)
    return _from_folder(kind, source.base, notes, variant, subfolder=subfolder, dtype=dtype)


def _from_weights(hollow: Any, weights: Weights, dtype: torch.dtype) -> Any:
    if isinstance(hollow, transformers.PreTrainedModel):  # its own loader keeps some layers of T5 in fp32
        return type(hollow).from_pretrained(None, config=hollow.config, state_dict=weights, dtype=dtype)
    hollow.load_state_dict(weights, strict=False, assign=True)
    return torch.nn.Module.to(hollow, dtype)


def _from_folder(kind: Any, folder: str, notes: list[str], variant: Variant = None, **options: Any) -> Any:
    """Loads the first variant that is there, or raises the error of the one that was asked for."""
    errors = []
    for candidate in variants_to_try(variant):
        try:
            part, report = kind.from_pretrained(
                folder, variant=candidate, use_safetensors=True, output_loading_info=True, **options
            )
        except OSError as error:
            errors.append(error)
            continue
        description = f"the {options.get('subfolder') or 'model'} of {folder}"
        _check_keys(description, report["missing_keys"], report["unexpected_keys"], notes)
        return part
    raise errors[0]


def _check_keys(part: str, missing_keys: Iterable[str], unexpected_keys: Iterable[str], notes: list[str]) -> None:
    """Refuses a part that lacks weights, which the libraries would start at random, and notes any left over."""
    missing = sorted(missing_keys)
    if missing:
        raise InputError.at("model", f"{part} lacks {first_few(missing, 3)}. Download it again.")
    unused = sorted(key for key in unexpected_keys if not key.endswith("position_ids"))
    if unused:
        notes.append(f"{part} has {counted(len(unused), 'tensor')} that won't be used: {first_few(unused, 3)}.")
