"""Which parts of a model each phase of the work needs beside the denoiser, and in what precision."""

from typing import Literal

import torch

from trainable.config import Recipe
from trainable.registry.families import Family, parts_of

Phase = Literal["training", "training_text", "encoding_images", "encoding_text", "sampling", "judging"]

_DTYPES = {"no": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def frozen_dtype(recipe: Recipe) -> torch.dtype:
    return torch.float32 if recipe.method_spec.whole_model else _DTYPES[recipe.mixed_precision]


def training_phase(recipe: Recipe) -> Phase:
    return "training_text" if recipe.trains_text else "training"


def parts_for(phase: Phase, family: Family, frozen: torch.dtype) -> dict[str, torch.dtype]:
    text = dict.fromkeys(parts_of(family.encoders), frozen)
    trainable_text = dict.fromkeys(parts_of(family.trainable_encoders), frozen)
    exact_vae = {"vae": torch.float32}  # SDXL's overflows in fp16
    by_phase: dict[Phase, dict[str, torch.dtype]] = {
        "training": {},
        "training_text": trainable_text,
        "encoding_images": exact_vae,
        "encoding_text": text,
        "sampling": {"vae": frozen} | text,
        "judging": exact_vae | trainable_text,  # an adapter may be attached to those
    }
    return {family.denoiser: frozen, "scheduler": frozen} | by_phase[phase]
