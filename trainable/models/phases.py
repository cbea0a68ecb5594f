"""Which parts of a model each phase of the work holds on the device, and in what precision."""

import sys
from typing import Literal

import torch

from trainable.config import Recipe
from trainable.models.source import REFERENCE_ENCODER
from trainable.models.stored_layers import Storage
from trainable.registry.families import Family, TextEncoder, parts_of

TextPhase = Literal["encoding_text", "encoding_long_text"]
Phase = Literal["encoding_images", "training", "sampling", "judging"] | TextPhase

_DTYPES = {"no": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def frozen_dtype(recipe: Recipe) -> torch.dtype:
    return torch.float32 if recipe.method_spec.whole_model else _DTYPES[recipe.mixed_precision]


def storage_of(part: str, family: Family, recipe: Recipe) -> Storage:
    """How a part is held. Where any of the denoiser is offloaded, so is all of a large text encoder."""
    if part in family.denoisers:
        return Storage(recipe.quantize, recipe.offload_blocks)
    for encoder in family.encoders:
        if encoder.part == part and encoder not in family.trainable_encoders:
            quantize = recipe.quantize if encoder.is_quantized else "none"
            return Storage(quantize, sys.maxsize if recipe.offload_blocks else 0)
    return Storage()


def text_phases(family: Family) -> dict[TextPhase, tuple[TextEncoder, ...]]:
    """The encoder that is never trained is as large as a denoiser, so it has the device to itself."""
    frozen = tuple(each for each in family.encoders if each not in family.trainable_encoders)
    phases: dict[TextPhase, tuple[TextEncoder, ...]] = {
        "encoding_text": family.trainable_encoders,
        "encoding_long_text": frozen,
    }
    return {phase: encoders for phase, encoders in phases.items() if encoders}


def parts_for(phase: Phase, family: Family, frozen: torch.dtype, trains_text: bool) -> dict[str, torch.dtype]:
    """Only the encoders that an adapter is attached to ever sit beside the denoiser."""
    for text_phase, encoders in text_phases(family).items():
        if phase == text_phase:
            return dict.fromkeys(parts_of(encoders), frozen)
    trained = dict.fromkeys([*family.denoisers, *parts_of(family.trainable_encoders if trains_text else ())], frozen)
    seeing = dict.fromkeys(family.picture_parts, frozen)
    exact_vae = seeing | {"vae": torch.float32}  # SDXL's overflows in fp16
    by_phase: dict[Phase, dict[str, torch.dtype]] = {
        "encoding_images": exact_vae | {REFERENCE_ENCODER: torch.float32} if family.has_vae else trained,
        "training": trained,
        "sampling": trained | seeing | {"vae": frozen},
        "judging": trained | exact_vae,
    }
    return by_phase[phase]
