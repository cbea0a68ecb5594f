"""A loaded model of any family, behind one loss."""

from dataclasses import dataclass
from typing import Any

import torch
from accelerate.utils.memory import release_memory
from PIL.Image import Image
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.models.families import Parts, Tensors, family_code
from trainable.models.loading import assemble, load_part
from trainable.models.phases import Phase, frozen_dtype, parts_for
from trainable.models.source import ModelSource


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
        self.source, self.family, self.code, self.device = source, source.family, family_code(source.family), device
        self.dtype = frozen_dtype(recipe)
        self.parts: Parts = {}
        self._held: dict[str, torch.dtype] = {}
        self.enter("training")
        if (
            device.type == "cpu" and not recipe.method_spec.whole_model
        ):  # faster, but trained weights must be contiguous
            torch.nn.Module.to(self.denoiser, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.process = self.code.Process(self.parts["scheduler"].config, device)

    @property
    def denoiser(self) -> Any:
        return self.parts[self.family.denoiser]

    def enter(self, phase: Phase) -> None:
        """Loads the parts that this phase needs, and lets go of any others."""
        wanted = parts_for(phase, self.family, self.dtype)
        self.parts = {name: part for name, part in self.parts.items() if wanted.get(name) == self._held[name]}
        self._held = wanted
        if self.device.type == "cuda":  # what was dropped, and the last trial's optimizer, which refers to itself
            release_memory()
        for name, dtype in wanted.items():
            if name not in self.parts and self.source.index.get(name, [None])[0]:
                part = self.parts[name] = load_part(self.source, name, dtype)
                if isinstance(part, nn.Module):
                    part.requires_grad_(False).eval().to(self.device)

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
