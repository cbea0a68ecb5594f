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

_ALL_BLOCKS = sys.maxsize
_DTYPES = {"no": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def frozen_dtype(recipe: Recipe) -> torch.dtype:
    """Returns the type that the model is loaded in. A full fine-tune trains those very weights, so it takes fp32."""
    return torch.float32 if recipe.method_spec.whole_model else _DTYPES[recipe.mixed_precision]


def storage_of(part: str, family: Family, recipe: Recipe) -> Storage:
    """Says how a part is held. Where any of the denoiser is offloaded, so is all of a large text encoder."""
    if part in family.denoisers:
        return Storage(recipe.quantize, recipe.offload_blocks)
    for encoder in _frozen_encoders(family):
        if encoder.part == part:
            quantize = recipe.quantize if encoder.is_quantized else "none"
            return Storage(quantize, _ALL_BLOCKS if recipe.offload_blocks else 0)
    return Storage()


def text_phases(family: Family) -> dict[TextPhase, tuple[TextEncoder, ...]]:
    """Gives each text encoder its phase. One that is never trained is as large as a denoiser, so it runs alone."""
    phases: dict[TextPhase, tuple[TextEncoder, ...]] = {
        "encoding_text": family.trainable_encoders,
        "encoding_long_text": _frozen_encoders(family),
    }
    return {phase: encoders for phase, encoders in phases.items() if encoders}


def parts_for(phase: Phase, family: Family, dtype: torch.dtype, trains_text: bool) -> dict[str, torch.dtype]:
    """Names the parts that a phase holds, each with its type. `dtype` is the model's `frozen_dtype`."""
    for text_phase, encoders in text_phases(family).items():
        if phase == text_phase:
            return dict.fromkeys(parts_of(encoders), dtype)

    training = dict.fromkeys(family.denoisers, dtype)
    if trains_text:  # only then do text encoders sit beside the denoiser
        training |= dict.fromkeys(parts_of(family.trainable_encoders), dtype)
    picture_parts = dict.fromkeys(family.picture_parts, dtype)
    encoding = picture_parts | {"vae": torch.float32}  # SDXL's VAE overflows in fp16
    by_phase: dict[Phase, dict[str, torch.dtype]] = {
        # A model without a VAE asks its denoiser how many colours it takes.
        "encoding_images": (encoding | {REFERENCE_ENCODER: torch.float32}) if family.has_vae else training,
        "training": training,
        "sampling": training | picture_parts | {"vae": dtype},
        "judging": training | encoding,
    }
    return by_phase[phase]


def _frozen_encoders(family: Family) -> tuple[TextEncoder, ...]:
    return tuple(encoder for encoder in family.encoders if encoder not in family.trainable_encoders)
