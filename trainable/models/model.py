"""A loaded model of any family, behind one loss."""

import copy
import inspect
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

TILE_SIDE = 512  # in pixels
IS_SUBJECT = "is_subject"  # the mask in a batch's `given`, if only the subject is to be learned

_LOSS_WEIGHTS = ("mask", "counted")  # in a batch's `given`: the user's, and the family's
_MOST_PICTURES_A_PASS = 16
_MOST_VALUES_A_PASS = 2**20


@dataclass(frozen=True)
class Batch:
    """The inputs of one pass of the denoiser, on its device."""

    clean: Tensor
    noise: Tensor
    levels: Tensor
    given: Tensors  # the cached conditioning
    prompts: list[str]  # to encode again if the text encoders are trained; if empty, the cached text is used
    base_prediction: Tensor | None = None  # what the denoiser should answer outside the subject


class Model:
    """A model on a device, which holds each part only in the phases that need it."""

    def __init__(
        self, source: ModelSource, recipe: Recipe, device: torch.device, heartbeat: Callable[[], None]
    ) -> None:
        self.source = source
        self.family = source.family
        self.code = family_code(source.family)
        self.recipe = recipe
        self.device = device
        self.dtype = frozen_dtype(recipe)
        self.heartbeat = heartbeat
        self.parts = Parts(source)
        self.warnings: list[str] = []  # about tensors in its files that no part uses

        # The model's users set these.
        self.trains_text = False  # true while an adapter of the text encoders is attached
        self.keeps_the_vae = False  # in the host's memory between uses, instead of loading it again
        self.compiles = False
        self.starting_layers: dict[str, list[str]] = {}  # by part: those of `start_from`, which every LoRA has too
        # An IP-Adapter sets this to a context in which the denoiser sees the given features of reference pictures.
        self.showing: Callable[[Tensor | None], AbstractContextManager[Any]] = nullcontext

        self._dtypes: dict[str, torch.dtype] = {}  # of the present phase's parts
        self._parked: dict[tuple[str, torch.dtype], Any] = {}
        self._moved_aside: list[tuple[nn.Module, str]] = []  # each tensor's layer, and its name there

        self.scheduler = load_part(source, "scheduler", self.dtype, self.warnings)
        self.process = self.code.Process(self.scheduler.config, device)

    @property
    def denoiser(self) -> Any:
        return self.parts[self.family.denoiser]

    @property
    def denoisers(self) -> dict[str, Any]:
        """Each denoiser, by its part's name. Most models have one."""
        return {name: self.parts[name] for name in self.source.denoisers}

    def enter(self, phase: Phase) -> None:
        """Lets go of the parts that this phase doesn't need, and then loads those that it does."""
        wanted = parts_for(phase, self.family, self.dtype, self.trains_text)
        for name in list(self.parts):
            if wanted.get(name) != self._dtypes[name]:
                self._let_go(name)
        self._dtypes = wanted
        if self.device.type == "cuda":
            release_memory()  # also collects the last trial's optimizer, which refers to itself
        for name, dtype in wanted.items():
            if name not in self.parts and self.source.has(name):
                self._take_up(name, dtype)
                self.heartbeat()

    def _let_go(self, name: str) -> None:
        part = self.parts.pop(name)
        if self.keeps_the_vae and name == "vae":
            self._parked[name, self._dtypes[name]] = part.cpu()

    def _take_up(self, name: str, dtype: torch.dtype) -> None:
        part = self._parked.pop((name, dtype), None)
        if part is None:
            part = self._load(name, dtype)
        if isinstance(part, nn.Module):
            part = part.requires_grad_(False).eval().to(self.device)
        self.parts[name] = part

    def _load(self, name: str, dtype: torch.dtype) -> Any:
        storage = storage_of(name, self.family, self.recipe)
        if is_streamed(self.source, name, storage):
            part = load_quantized_part(self.source, name, dtype, self.warnings, storage, self.device)
        else:
            part = load_part(self.source, name, dtype, self.warnings)
            if isinstance(part, nn.Module):
                store(part, storage, self.device)
        if name == self.family.denoiser and self._prefers_channels_last():
            nn.Module.to(part, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if name in self.family.denoisers and self.compiles:
            compile_blocks(part)
        return part

    def _prefers_channels_last(self) -> bool:
        """That layout is faster on a CPU, but it is only for still pictures, and trained weights must be contiguous."""
        makes_video = self.family.frames_a_second > 0
        return self.device.type == "cpu" and not makes_video and not self.recipe.method_spec.whole_model

    def step_aside(self) -> None:
        """Leaves the device to another model, until `come_back`. Any adapter stays attached, and on the device."""
        modules = [part for part in self.parts.values() if isinstance(part, nn.Module)]
        for module in modules:
            for layer, name in frozen_tensors(module):
                if getattr(layer, name).device.type != "cpu":
                    move_tensor(layer, name, torch.device("cpu"))
                    self._moved_aside.append((layer, name))

    def come_back(self) -> None:
        """Moves back to the device what `step_aside` took off it."""
        while self._moved_aside:
            layer, name = self._moved_aside[-1]
            move_tensor(layer, name, self.device)
            self._moved_aside.pop()  # only now, so that running out of memory loses none

    def encode_image(self, picture: Picture) -> Tensors:
        """Returns what the cache keeps of a picture: the family's tensors, and any features for an IP-Adapter."""
        encoded = self.code.encode_image(self.parts, picture)
        if REFERENCE_ENCODER in self.parts:
            return encoded | {"reference": self.parts[REFERENCE_ENCODER](picture.image)}
        return encoded

    def live_text(self, prompts: list[str]) -> Tensors:
        """Encodes prompts afresh while the text encoders are being trained. Otherwise the cached text stands."""
        if self.trains_text and prompts:
            return self.code.encode_prompts(self.parts, prompts)
        return {}

    def predict(self, batch: Batch, recipe: Recipe) -> tuple[Tensor, Tensor]:
        """Returns what the denoiser answers, and what it should have."""
        given = batch.given | self.live_text(batch.prompts)
        noisy, timesteps, target = self.process.add_noise(batch.clean, batch.noise, batch.levels)
        with self.showing(given.get("reference")):
            if len(self.source.denoisers) == 1:
                return self.code.predict(self.denoiser, noisy, timesteps, given, recipe).float(), target

            prediction = torch.empty_like(target)
            for expert, rows in self._rows_of_each_expert(batch.levels):
                given_rows = {name: tensor[rows] for name, tensor in given.items()}
                prediction[rows] = self.code.predict(expert, noisy[rows], timesteps[rows], given_rows, recipe).float()
            return prediction, target

    def _rows_of_each_expert(self, levels: Tensor) -> Iterator[tuple[Any, Tensor]]:
        """Shares out a batch between two denoisers by noise level, and skips one that gets nothing."""
        high_noise_expert, low_noise_expert = self.denoisers.values()
        is_high = levels >= self.source.boundary
        for expert, is_taken in ((high_noise_expert, is_high), (low_noise_expert, ~is_high)):
            rows = is_taken.nonzero()[:, 0]
            if len(rows) > 0:
                yield expert, rows

    def losses(self, batch: Batch, recipe: Recipe) -> Tensor:
        """Returns each example's loss, before any weighting by noise level. Training and scoring both use it."""
        prediction, target = self.predict(batch, recipe)
        if batch.base_prediction is not None:
            target = torch.where(batch.given[IS_SUBJECT], target, batch.base_prediction)
        errors = (prediction - target).square()
        for name in _LOSS_WEIGHTS:
            if name in batch.given:
                errors = errors * batch.given[name]
        return errors.flatten(1).mean(1)

    def generate(self, request: Request, seeds: Sequence[int], sampling: Sampling) -> Sequence[Medium]:
        """Draws a picture or a clip for each seed, in one batch. The model must be in its sampling phase."""
        options: dict[str, Any] = {"generator": [torch.Generator().manual_seed(seed) for seed in seeds]}
        if sampling.guidance_scale is not None:
            options["guidance_scale"] = sampling.guidance_scale
        if sampling.low_noise_guidance_scale is not None:
            options["guidance_scale_2"] = sampling.low_noise_guidance_scale
        pipeline = self.parts.pipeline(scheduler=self._new_scheduler(sampling.flow_shift))
        with self._heartbeat_at_each_pass(), self._decoding_in_tiles(), self.showing(request.given.get("reference")):
            return self.code.generate(pipeline, request, num_inference_steps=sampling.steps, **options)

    def _new_scheduler(self, flow_shift: float | None) -> Any:
        """Makes a scheduler for one batch. A multistep one keeps its last latents, which would stay on the card."""
        if flow_shift is None:
            return copy.deepcopy(self.scheduler)
        # Its config can't tell which key it reads: one that was made from another scheduler's keeps that one's too.
        key = "flow_shift" if "flow_shift" in inspect.signature(type(self.scheduler)).parameters else "shift"
        return self.scheduler.from_config(self.scheduler.config, use_dynamic_shifting=False, **{key: flow_shift})

    @contextmanager
    def _heartbeat_at_each_pass(self) -> Iterator[None]:
        """One long clip can take half an hour to draw, so each pass of a denoiser is a sign of life."""
        with ExitStack() as hooks:
            for denoiser in self.denoisers.values():
                hooks.enter_context(denoiser.register_forward_hook(lambda *_: self.heartbeat()))
            yield

    def _decoding_in_tiles(self) -> AbstractContextManager[Any]:
        """Inside it, the VAE decodes in tiles, but still encodes an edit's source whole, as it does for training."""
        vae = self.parts.get("vae")
        if vae is None:
            return nullcontext()
        decode_in_tiles = self.in_tiles()(vae.decode)  # the context manager, used as a decorator
        return overridden(vae, "decode", decode_in_tiles)

    @contextmanager
    def in_tiles(self) -> Iterator[None]:
        """Inside it, the VAE works in tiles. That saves gigabytes, but is inexact, so it isn't for training data."""
        vae = self.parts.get("vae")
        if vae is None:
            yield
            return
        vae.tile_sample_min_size = TILE_SIDE
        vae.tile_latent_min_size = TILE_SIDE // self.source.vae_factor
        vae.use_tiling = True
        try:
            yield
        finally:
            vae.use_tiling = False


def pictures_a_pass(shape: tuple[int, ...]) -> int:
    """Returns how many pictures of this shape share a pass without gradients.

    It never depends on the recipe or the card, or rounding would differ between trials.
    """
    fitting = _MOST_VALUES_A_PASS // math.prod(shape)
    return min(_MOST_PICTURES_A_PASS, max(1, fitting))
