"""A loaded model of any family, behind one loss."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from accelerate.utils.memory import release_memory
from PIL.Image import Image
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.families import Parts, Tensors
from trainable.loading import assemble, load_part
from trainable.model_source import ModelSource
from trainable.noise import Diffusion, FlowMatching

_DTYPES = {"no": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Batch:
    clean: Tensor
    noise: Tensor
    levels: Tensor
    given: Tensors  # the cached conditioning
    prompts: list[str]


class Model:
    """Holds the frozen denoiser for a whole sweep, and the other parts only while they are needed."""

    def __init__(self, source: ModelSource, recipe: Recipe, device: torch.device) -> None:
        self.source, self.family, self.code, self.device = source, source.family, source.family.code, device
        self.dtype = torch.float32 if recipe.method == "full" else _DTYPES[recipe.mixed_precision]
        self.parts: Parts = {}
        self.hold(())
        if device.type == "cpu" and recipe.method != "full":  # faster, but trained weights must stay contiguous
            torch.nn.Module.to(self.denoiser, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.process = (FlowMatching if self.family.flow else Diffusion)(self.parts["scheduler"].config, device)

    @property
    def denoiser(self) -> Any:
        return self.parts[self.family.denoiser]

    def hold(self, names: Iterable[str], dtype: torch.dtype | None = None) -> None:
        """Loads these parts beside the denoiser, and lets go of any others."""
        present = [name for name in names if self.source.index.get(name, [None])[0]]
        wanted = [self.family.denoiser, "scheduler", *present]
        self.parts = {name: part for name, part in self.parts.items() if name in wanted}
        if self.device.type == "cuda":  # what was dropped, and the last trial's optimizer, which refers to itself
            release_memory()
        for name in wanted:
            if name not in self.parts:
                part = self.parts[name] = load_part(self.source, name, dtype or self.dtype)
                if isinstance(part, nn.Module):
                    part.requires_grad_(False).eval().to(self.device)

    def hold_everything(self) -> None:
        self.hold(["vae", *self.family.text_parts])

    def predict(self, batch: Batch, recipe: Recipe) -> tuple[Tensor, Tensor]:
        """What the denoiser answers, and what it should have."""
        given = batch.given | (self.code.encode_prompts(self.parts, batch.prompts) if recipe.trains_text else {})
        noisy, timesteps, target = self.process.add_noise(batch.clean, batch.noise, batch.levels)
        return self.code.predict(self.denoiser, noisy, timesteps, given, recipe).float(), target

    def losses(self, batch: Batch, recipe: Recipe) -> Tensor:
        """One unweighted loss an example. Training, validation and the range test all use this one."""
        prediction, target = self.predict(batch, recipe)
        return (prediction - target).square().flatten(1).mean(1)

    def generate(self, prompt: str, seed: int, size: int, steps: int, source: Image | None = None) -> Image:
        options = {"generator": torch.Generator().manual_seed(seed), "num_inference_steps": steps}
        return self.code.generate(assemble(self.source, self.parts), prompt, size, source, **options)
