"""A loaded model of any family, behind one loss."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from accelerate.utils.memory import release_memory
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.data.images import Picture
from trainable.data.media import Medium
from trainable.messages import Sampling
from trainable.models.compiling import compile_blocks
from trainable.models.families import Request, Tensors, family_code
from trainable.models.loading import load_part, load_quantized_part
from trainable.models.parts import Parts
from trainable.models.phases import Phase, frozen_dtype, parts_for, storage_of
from trainable.models.source import REFERENCE_ENCODER, ModelSource
from trainable.models.stored_layers import frozen_tensors, move_tensor, store
from trainable.models.streaming import is_streamed
from trainable.overriding import overridden

TILE_SIDE = 512
IS_SUBJECT = "is_subject"  # in a batch's `given`, where only the subject is to be learned


@dataclass(frozen=True)
class Batch:
    """The inputs of one pass of the denoiser, on its device."""

    clean: Tensor
    noise: Tensor
    levels: Tensor
    given: Tensors  # the cached conditioning
    prompts: list[str]  # encoded again where the text encoders are trained; with none, the cache counts
    base_prediction: Tensor | None = None  # what the denoiser should answer outside the subject


class Model:
    """Holds each part only in the phases that need it. Once all is encoded, the denoiser stays."""

    def __init__(
        self, source: ModelSource, recipe: Recipe, device: torch.device, heartbeat: Callable[[], None]
    ) -> None:
        self.source, self.family, self.code, self.device = source, source.family, family_code(source.family), device
        self.recipe, self.dtype, self.heartbeat = recipe, frozen_dtype(recipe), heartbeat
        self.parts = Parts(source)
        self.warnings: list[str] = []  # of what its files hold in vain
        self.trains_text = False  # while such an adapter is attached
        # An adapter that takes reference pictures puts here how the denoiser is shown their features.
        self.showing: Callable[[Tensor | None], AbstractContextManager[Any]] = nullcontext
        self.parks = False  # whether the VAE waits in the host's memory, for pictures at every checkpoint
        self.compiles = False
        self.starting_layers: dict[str, list[str]] = {}  # by part: those of `start_from`, which every LoRA has too
        self._held: dict[str, torch.dtype] = {}
        self._parked: dict[tuple[str, torch.dtype], Any] = {}
        self._aside: list[tuple[nn.Module, str]] = []
        self.scheduler = load_part(source, "scheduler", self.dtype, self.warnings)
        self.process = self.code.Process(self.scheduler.config, device)

    @property
    def denoiser(self) -> Any:
        return self.parts[self.family.denoiser]

    @property
    def denoisers(self) -> dict[str, Any]:
        """By their parts' names. Most models have one."""
        return {name: self.parts[name] for name in self.source.denoisers}

    def enter(self, phase: Phase) -> None:
        """Lets go of the parts that this phase doesn't need, and then loads those that it does."""
        wanted = parts_for(phase, self.family, self.dtype, self.trains_text)
        for name in [name for name in self.parts if wanted.get(name) != self._held[name]]:
            self._let_go(name)
        self._held = wanted
        if self.device.type == "cuda":  # what was dropped, and the last trial's optimizer, which refers to itself
            release_memory()
        for name, dtype in wanted.items():
            if name not in self.parts and self.source.has(name):
                parked = self._parked.pop((name, dtype), None)
                part = self._load(name, dtype) if parked is None else parked
                self.parts[name] = (
                    part.requires_grad_(False).eval().to(self.device) if isinstance(part, nn.Module) else part
                )
                self.heartbeat()

    def step_aside(self) -> None:
        """Leaves the device to another model, until `come_back`. Any adapter stays attached, and on the device."""
        for part in (part for part in self.parts.values() if isinstance(part, nn.Module)):
            for layer, name in frozen_tensors(part):
                if getattr(layer, name).device.type != "cpu":
                    move_tensor(layer, name, torch.device("cpu"))
                    self._aside.append((layer, name))

    def come_back(self) -> None:
        """Takes the device again."""
        while self._aside:
            move_tensor(*self._aside[-1], self.device)
            self._aside.pop()  # only now, so that running out of memory loses none

    @contextmanager
    def in_tiles(self) -> Iterator[None]:
        """For pictures that are only looked at. A whole large one would take the VAE gigabytes, beside the denoiser."""
        if (vae := self.parts.get("vae")) is None:
            yield
            return
        vae.tile_sample_min_size, vae.tile_latent_min_size = TILE_SIDE, TILE_SIDE // self.source.vae_factor
        vae.use_tiling = True
        try:
            yield
        finally:
            vae.use_tiling = False

    def _load(self, name: str, dtype: torch.dtype) -> Any:
        storage = storage_of(name, self.family, self.recipe)
        if is_streamed(self.source, name, storage):
            part = load_quantized_part(self.source, name, dtype, self.warnings, storage, self.device)
        else:
            part = load_part(self.source, name, dtype, self.warnings)
            if isinstance(part, nn.Module):
                store(part, storage, self.device)
        # Channels-last is faster on a CPU, but trained weights must stay contiguous.
        is_flat_and_frozen = not self.family.frames_a_second and not self.recipe.method_spec.whole_model
        if name == self.family.denoiser and self.device.type == "cpu" and is_flat_and_frozen:
            nn.Module.to(part, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if name in self.family.denoisers and self.compiles:
            compile_blocks(part)
        return part

    def _let_go(self, name: str) -> None:
        part = self.parts.pop(name)
        if self.parks and name == "vae":
            self._parked[name, self._held[name]] = part.cpu()

    def encode_image(self, picture: Picture) -> Tensors:
        encoder = self.parts.get(REFERENCE_ENCODER)
        return self.code.encode_image(self.parts, picture) | ({"reference": encoder(picture.image)} if encoder else {})

    def live_text(self, prompts: list[str]) -> Tensors:
        """What takes the place of the cache's, where the text encoders are trained."""
        return self.code.encode_prompts(self.parts, prompts) if self.trains_text and prompts else {}

    def predict(self, batch: Batch, recipe: Recipe) -> tuple[Tensor, Tensor]:
        """What the denoiser answers, and what it should have."""
        given = batch.given | self.live_text(batch.prompts)
        noisy, timesteps, target = self.process.add_noise(batch.clean, batch.noise, batch.levels)
        with self.showing(given.get("reference")):
            if len(self.source.denoisers) == 1:
                return self.code.predict(self.denoiser, noisy, timesteps, given, recipe).float(), target
            prediction, is_high = torch.empty_like(target), batch.levels >= self.source.boundary
            for expert, is_its in zip(self.denoisers.values(), (is_high, ~is_high), strict=True):
                if len(rows := is_its.nonzero()[:, 0]):
                    own = {name: tensor[rows] for name, tensor in given.items()}
                    prediction[rows] = self.code.predict(expert, noisy[rows], timesteps[rows], own, recipe).float()
            return prediction, target

    def losses(self, batch: Batch, recipe: Recipe) -> Tensor:
        """One unweighted loss an example. Training, validation and the range test all use this one."""
        prediction, target = self.predict(batch, recipe)
        if batch.base_prediction is not None:
            target = torch.where(batch.given[IS_SUBJECT], target, batch.base_prediction)
        errors = (prediction - target).square()
        for name in filter(batch.given.__contains__, ("mask", "counted")):  # the user's weights, and the family's
            errors = errors * batch.given[name]
        return errors.flatten(1).mean(1)

    def generate(self, request: Request, seeds: Sequence[int], sampling: Sampling) -> Sequence[Medium]:
        """In one batch. The model is in its sampling phase."""
        options: dict[str, Any] = {"generator": [torch.Generator().manual_seed(seed) for seed in seeds]}
        if sampling.guidance_scale is not None:
            options["guidance_scale"] = sampling.guidance_scale
        if sampling.low_noise_guidance_scale is not None:
            options["guidance_scale_2"] = sampling.low_noise_guidance_scale
        pipeline = self.parts.pipeline(scheduler=self._new_scheduler(sampling.flow_shift))
        with self._heartbeat_at_each_pass(), self._decoding_in_tiles(), self.showing(request.given.get("reference")):
            return self.code.generate(pipeline, request, num_inference_steps=sampling.steps, **options)

    def _new_scheduler(self, flow_shift: float | None) -> Any:
        """A scheduler for one batch. A multistep one keeps its last latents, which would stay on the card."""
        if flow_shift is None:
            return copy.deepcopy(self.scheduler)
        key = "flow_shift" if "flow_shift" in self.scheduler.config else "shift"
        return self.scheduler.from_config(self.scheduler.config, use_dynamic_shifting=False, **{key: flow_shift})

    @contextmanager
    def _heartbeat_at_each_pass(self) -> Iterator[None]:
        """One long clip can take half an hour to draw, so each pass of a denoiser is a sign of life."""
        with ExitStack() as hooks:
            for denoiser in self.denoisers.values():
                hooks.enter_context(denoiser.register_forward_hook(lambda *_: self.heartbeat()))
            yield

    def _decoding_in_tiles(self) -> AbstractContextManager[Any]:
        """An edit's source is still encoded whole, as it is for training."""
        vae = self.parts.get("vae")
        return nullcontext() if vae is None else overridden(vae, "decode", self.in_tiles()(vae.decode))


def pictures_a_pass(shape: tuple[int, ...]) -> int:
    """Without gradients. It never depends on the recipe or the card, or rounding would differ between trials."""
    return min(16, max(1, 2**20 // math.prod(shape)))
