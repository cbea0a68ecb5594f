"""A loaded model of any family, behind one loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from accelerate.utils.memory import release_memory
from PIL.Image import Image
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.messages import Sampling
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
    prompts: list[str]  # encoded again where the text encoders are trained; with none, the cache counts


class Model:
    """Holds the frozen denoiser for a whole sweep, and the other parts only while they are needed."""

    def __init__(self, source: ModelSource, recipe: Recipe, device: torch.device) -> None:
        self.source, self.family, self.code, self.device = source, source.family, family_code(source.family), device
        self.dtype = frozen_dtype(recipe)
        self.parts: Parts = {}
        self.warnings: list[str] = []  # of what its files hold in vain
        self._held: dict[str, torch.dtype] = {}
        self.parks = False  # whether a part that isn't needed waits in the host's memory, for a phase that recurs
        self._parked: dict[tuple[str, torch.dtype], Any] = {}
        self.enter("training")
        # Channels-last is faster on a CPU, but trained weights must stay contiguous.
        if device.type == "cpu" and not recipe.method_spec.whole_model:
            torch.nn.Module.to(self.denoiser, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.process = self.code.Process(self.parts["scheduler"].config, device)

    @property
    def denoiser(self) -> Any:
        return self.parts[self.family.denoiser]

    def enter(self, phase: Phase) -> None:
        """Loads the parts that this phase needs, and lets go of any others."""
        wanted = parts_for(phase, self.family, self.dtype)
        for name in [name for name in self.parts if wanted.get(name) != self._held[name]]:
            self._let_go(name)
        self._held = wanted
        if self.device.type == "cuda":  # what was dropped, and the last trial's optimizer, which refers to itself
            release_memory()
        for name, dtype in wanted.items():
            if name not in self.parts and self.source.index.get(name, [None])[0]:
                parked = self._parked.pop((name, dtype), None)
                part = self.parts[name] = (
                    load_part(self.source, name, dtype, self.warnings) if parked is None else parked
                )
                if isinstance(part, nn.Module):
                    part.requires_grad_(False).eval().to(self.device)

    def _let_go(self, name: str) -> None:
        part = self.parts.pop(name)
        if self.parks:
            self._parked[name, self._held[name]] = part.cpu() if isinstance(part, nn.Module) else part

    def predict(self, batch: Batch, recipe: Recipe) -> tuple[Tensor, Tensor]:
        """What the denoiser answers, and what it should have."""
        is_live = recipe.trains_text and batch.prompts
        given = batch.given | (self.code.encode_prompts(self.parts, batch.prompts) if is_live else {})
        noisy, timesteps, target = self.process.add_noise(batch.clean, batch.noise, batch.levels)
        return self.code.predict(self.denoiser, noisy, timesteps, given, recipe).float(), target

    def losses(self, batch: Batch, recipe: Recipe) -> Tensor:
        """One unweighted loss an example. Training, validation and the range test all use this one."""
        prediction, target = self.predict(batch, recipe)
        return (prediction - target).square().flatten(1).mean(1)

    def generate(
        self, prompts: list[str], seeds: Sequence[int], size: int, sampling: Sampling, sources: Sequence[Image] = ()
    ) -> list[Image]:
        """In one batch. The model is in its sampling phase."""
        options: dict[str, Any] = {"generator": [torch.Generator().manual_seed(seed) for seed in seeds]}
        if sampling.guidance_scale is not None:
            options["guidance_scale"] = sampling.guidance_scale
        if sampling.negative_prompt:
            options["negative_prompt"] = [sampling.negative_prompt] * len(prompts)
        pipeline = assemble(self.source, self.parts)
        return self.code.generate(pipeline, prompts, size, list(sources), num_inference_steps=sampling.steps, **options)


def pictures_a_pass(size: tuple[int, int]) -> int:
    """Without gradients. It never depends on the recipe or the card, or rounding would differ between trials."""
    return min(16, max(1, 2**20 // math.prod(size)))
