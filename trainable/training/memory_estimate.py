"""How much of a card each phase needs, from the model's configs alone. benchmarks/memory.py checks it."""

import re
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch

from trainable.config import Recipe
from trainable.data.media import latent_frames
from trainable.methods import method_code
from trainable.models.families import family_code
from trainable.models.families.stages import named_sources
from trainable.models.layers import hollow_denoiser, hollow_part, lora_targets, targeted
from trainable.models.model import TILE_SIDE
from trainable.models.phases import frozen_dtype, storage_of, text_phases
from trainable.models.source import ModelSource
from trainable.models.stored_layers import layers_by_block
from trainable.models.streaming import is_streamed

CUDA_OVERHEAD = 2**30  # its context, its libraries' workspaces, and gaps between tensors
_WEIGHT_AND_GRADIENT_BYTES = 8
_ENCODER_MAPS, _DECODER_MAPS = 5, 9  # how many of its full-size feature maps the VAE holds at once
_VIDEO_ENCODER_MAPS = 10  # such a VAE pads a picture to three frames
_GRADIENTS_AT_ONCE = 5  # in the backward pass, each as large as the widest layer's output
_BLOCK = re.compile(
    r".*(?:(?:transformer|layerwise|refiner|mode)_blocks(?:\.image)?|layers|refiner|resnets|attentions)\.\d+|blocks\.\d+"
)


@dataclass(frozen=True)
class _Layer:
    """What one layer of the denoiser handles, for one image."""

    name: str
    reads: int  # values
    writes: int
    tokens: int  # that it writes, or 0 for anything but a sequence
    is_norm: bool


@dataclass(frozen=True)
class Footprint:
    """The memory that a model needs at one resolution, for one image at a time."""

    source: ModelSource
    resolution: int
    trials: int = 1  # that a worker holds at once
    frames: int = 1  # of a clip
    sources: int = 1  # of an edit

    def phases(self, recipe: Recipe, judges_pictures: bool) -> dict[str, int]:
        """The bytes of tensors at the peak of each phase of the work."""
        size, family = frozen_dtype(recipe).itemsize, self.source.family
        text = {
            phase: sum(self._bytes_of(encoder.part, recipe) for encoder in encoders)
            for phase, encoders in text_phases(family).items()
        }
        frozen = 0 if recipe.method_spec.whole_model else self._bytes_of(family.denoiser, recipe)
        frozen *= len(self.source.denoisers)
        base = frozen + (text.get("encoding_text", 0) if recipe.trains_text else 0)
        trained = self.trained_weights(recipe)
        half_copy_bytes = 2 if size == 2 else 0
        bypass_bytes = 2 * half_copy_bytes if recipe.has_rank else 0  # a copy of each weight, and its gradient
        trial = base + self.trials * trained * (_WEIGHT_AND_GRADIENT_BYTES + recipe.state_bytes + bypass_bytes)
        adapter = trial if judges_pictures else base + trained * (4 + half_copy_bytes)
        tile = min(self.resolution, TILE_SIDE)
        encoder_maps = _VIDEO_ENCODER_MAPS if self._has_a_video_vae else _ENCODER_MAPS
        return {
            "encoding text": max(text.values(), default=0),
            "training": trial + self._activations(recipe),
            "sampling": max(
                adapter + self._vae(tile, _DECODER_MAPS, 4 if size == 4 or recipe.mixed_precision == "fp16" else 2),
                base + self._vae(self.resolution, encoder_maps, 4),  # of what the base model drew
            ),
        }

    def host_bytes(self, recipe: Recipe) -> int:
        """The most of the host's memory that a worker's weights take beside a card: while they load, or offloaded."""
        size, family = frozen_dtype(recipe).itemsize, self.source.family
        peaks = []
        for name, part in self._parts.items():
            storage, blocks = storage_of(name, family, recipe), self._weights_by_block[name]
            offloaded = sum(blocks[: storage.offloaded_blocks]) * storage.bytes_a_weight(size)
            loading = part.num_parameters() * size
            if is_streamed(self.source, name, storage):
                loading += offloaded - sum(blocks) * size
            earlier_denoisers = len(self.source.denoisers) - 1 if name == family.denoiser else 0
            peaks.append(loading + earlier_denoisers * offloaded)
        if recipe.method_spec.whole_model:  # a copy of the denoiser, and a checkpoint on its way to the disk
            peaks.append(self.trained_weights(recipe) * (2 * size + recipe.state_bytes))
        return int(max(peaks))

    def trained_weights(self, recipe: Recipe) -> int:
        """How many weights the recipe trains."""
        return method_code(recipe).count_weights(self._denoiser, self.source, recipe)

    @property
    def blocks(self) -> int:
        """How many blocks of the denoiser can be offloaded."""
        return len(self._weights_by_block[self.source.family.denoiser])

    @cached_property
    def cached_values(self) -> tuple[int, int]:
        """How many values the cache holds for an image, and for a caption."""
        inputs = {name: tensor.numel() for name, tensor in self._blank_inputs().items()}
        sources = sum(inputs.pop(name) for name in list(inputs) if name.startswith("source"))
        return 2 * inputs.pop("noisy") + sources, sum(inputs.values())

    @cached_property
    def _denoiser(self) -> Any:
        return hollow_denoiser(self.source)

    @cached_property
    def _parts(self) -> dict[str, Any]:
        family = self.source.family
        names = filter(self.source.has, ["vae", *(encoder.part for encoder in family.encoders)])
        return {name: hollow_part(self.source, name) for name in names} | {family.denoiser: self._denoiser}

    @cached_property
    def _weights_by_block(self) -> dict[str, list[int]]:
        """For each part, how many weights of each block may be quantised or offloaded."""
        return {
            name: [
                sum(part.get_submodule(layer).weight.numel() for layer in layers)
                for layers in layers_by_block(part).values()
            ]
            for name, part in self._parts.items()
        }

    def _bytes_of(self, name: str, recipe: Recipe) -> int:
        """The bytes that a frozen part takes."""
        if (part := self._parts.get(name)) is None:
            return 0
        size, storage = frozen_dtype(recipe).itemsize, storage_of(name, self.source.family, recipe)
        blocks = self._weights_by_block[name]
        on_the_card = sum(blocks[storage.offloaded_blocks :]) + max(blocks[: storage.offloaded_blocks], default=0)
        others = part.num_parameters() - sum(blocks)
        return int(others * size + on_the_card * storage.bytes_a_weight(size))

    @cached_property
    def _has_a_video_vae(self) -> bool:
        vae = self._parts.get("vae")
        return vae is not None and any(isinstance(layer, torch.nn.Conv3d) for layer in vae.modules())

    def _vae(self, side: int, maps: int, size: int) -> int:
        if not self.source.family.has_vae:
            return 0
        return (self._parts["vae"].num_parameters() + maps * self.source.vae_width * side**2) * size

    def _blank_inputs(self) -> dict[str, torch.Tensor]:
        with torch.device("meta"):
            side = self.resolution // self.source.vae_factor
            inputs = family_code(self.source.family).blank_inputs(self._denoiser.config, side)
        if "source" in inputs:
            inputs |= named_sources([inputs["source"]] * self.sources)
        of_video = {name: tensor for name, tensor in inputs.items() if tensor.ndim == 5}
        return inputs | {
            name: tensor.repeat(1, 1, latent_frames(self.frames), 1, 1) for name, tensor in of_video.items()
        }

    @cached_property
    def _layers(self) -> list[_Layer]:
        """Each layer of the denoiser, as one pass on the meta device shows it."""
        layers: list[_Layer] = []

        def note(name: str, module: Any, given: Any, out: Any) -> None:
            if given and torch.is_tensor(given[0]) and torch.is_tensor(out):
                tokens = out.shape[1] if out.dim() == 3 else 0
                layers.append(_Layer(name, given[0].numel(), out.numel(), tokens, "Norm" in type(module).__name__))

        for name, module in self._denoiser.named_modules():
            if not any(module.children()) and not isinstance(module, torch.nn.Dropout):
                module.register_forward_hook(partial(note, name))
        with torch.device("meta"):
            given = self._blank_inputs()
            family_code(self.source.family).predict(self._denoiser, given["noisy"], torch.empty(1), given, Recipe())
        return layers

    def _activations(self, recipe: Recipe) -> int:
        """What autograd keeps: each layer's output, and autocast's copy of what a norm or an adapter reads.

        With checkpointing, it is each block's output, the layers of the largest block, and the gradients in flight.
        """
        family, size = self.source.family, 4 if recipe.mixed_precision == "no" else 2
        adapted = targeted(self._denoiser, lora_targets(self._denoiser, family, recipe)) if recipe.has_rank else {}
        blocks: dict[str, list[int]] = {}
        last_outputs: dict[str, dict[int, int]] = {}  # of each stream, since text may pass beside the image
        for layer in self._layers:
            found = _BLOCK.match(layer.name)
            block = found[0] if found else layer.name
            kept = layer.writes * (recipe.method_spec.outputs_kept if layer.name in adapted else 1)
            if size == 2 and (layer.name in adapted or layer.is_norm):
                kept += layer.reads
            blocks.setdefault(block, []).append(kept)
            last_outputs.setdefault(block, {})[layer.tokens] = layer.writes
        # Autocast keeps a half-precision copy of each trained weight. A LoRA's is counted with the trial.
        copies = self.trained_weights(recipe) * 2 if size == 2 and not recipe.has_rank else 0
        if adapted:
            bytes_a_value = 4 + 2 if size == 2 else 4  # in fp32, and under autocast in half precision too
            shapes = ((len(layer.weight), layer.weight[0].numel()) for layer in adapted.values())
            copies += max(recipe.method_spec.scratch_values(*shape) for shape in shapes) * bytes_a_value
        if not recipe.gradient_checkpointing:
            return copies + sum(map(sum, blocks.values())) * size
        outputs = sum(
            sum(values for tokens, values in streams.items() if tokens) or streams[0]
            for streams in last_outputs.values()
        )
        largest_block = max(map(sum, blocks.values()))
        gradients = min(largest_block, _GRADIENTS_AT_ONCE * max(layer.writes for layer in self._layers))
        return copies + (outputs + largest_block + gradients) * size
