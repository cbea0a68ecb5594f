"""Another trainer's LoRA, in the layout of our own. Every tensor of its file finds its layer, or none is used."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from diffusers.models.normalization import AdaLayerNormContinuous
from torch import Tensor, nn

from trainable.config import MAX_RANK, Recipe
from trainable.errors import InputError
from trainable.formats.experts import denoiser_of, is_for_both, of_each_denoiser
from trainable.formats.lora_file import KroneckerUpdate, LayerUpdate, Update, read_lora
from trainable.formats.low_rank import highest_rank
from trainable.formats.original_names import original_names
from trainable.methods import Adapter
from trainable.methods.dora import Dora
from trainable.methods.lokr import StoredLokr, highest_lokr_rank
from trainable.methods.lora import Lora
from trainable.models.hub import PICKLES
from trainable.models.layers import hollow_denoiser, hollow_part
from trainable.models.model import Model
from trainable.models.source import ModelSource

# What trainers put before a layer's name. Dots count as underscores, since kohya's layout has lost the difference.
_DENOISER_PREFIXES = (
    "",
    "unet_",
    "transformer_",
    "lora_unet_",
    "lora_unet__",  # VideoX-Fun
    "pipe_dit_",  # DiffSynth-Studio
    "lora_transformer_",
    "diffusion_model_",
    "model_diffusion_model_",
    "base_model_model_",
    "lycoris_",
)
_TEXT_PREFIXES = ("lora_te", "text_encoder")
_ANOTHER_MODEL = "Is it for another model?"


class _Target(NamedTuple):
    """The layers that one name in a file stands for, whose rows follow each other there."""

    layers: tuple[str, ...]
    swaps_halves: bool = False  # since diffusers has a last norm's scale before its shift, and the original after


class LoraReader:
    """Fits LoRA files to one model. It needs only the model's configs."""

    def __init__(self, source: ModelSource) -> None:
        self.model_name, family = source.name, source.family
        self.layers: dict[str, Any] = {}
        self.targets: dict[str, _Target] = {}
        self.denoisers = source.denoisers
        self._add_the_denoiser(hollow_denoiser(source), family.denoiser, family.original_names)
        for number, encoder in enumerate(family.trainable_encoders, 1):
            if source.has(encoder.part):
                prefixes = [encoder.part, encoder.short_name, f"lora_te{number}"]
                prefixes += [f"text_encoders_{name}_transformer" for name in _comfyui_names_of(encoder.short_name)]
                if number == 1:
                    prefixes.append("lora_te")
                self._add_an_encoder(hollow_part(source, encoder.part), encoder.part, prefixes)

    def read(self, *paths: Path) -> dict[str, Tensor]:
        """A file's weights, or a pair's, as `Lora.export` would give them. Raises InputError with why it can't."""
        if any(path.suffix.lower() in PICKLES for path in paths):
            raise InputError("It is a pickle, which can run code when loaded. Convert it to .safetensors.")
        weights: dict[str, Tensor] = {}
        for path in paths:
            for part, updates in self._by_denoiser(path, read_lora(path)).items():
                own = self._in_our_layout(updates)
                weights |= {
                    re.sub(rf"^{self.denoisers[0]}\.", f"{part}.", name): tensor for name, tensor in own.items()
                }
        return dict(sorted(weights.items()))

    def _by_denoiser(self, path: Path, updates: dict[str, Update]) -> dict[str, dict[str, Update]]:
        """Of two denoisers, a trial's own file has both. Any other is for the one that its name says."""
        first, *others = self.denoisers
        if not others:
            return {first: updates}
        if any(name.startswith(f"{others[0]}.") for name in updates):
            if any(not name.startswith((f"{first}.", f"{others[0]}.")) for name in updates):
                raise InputError("It names the denoiser for only some of its layers.")
            return dict(zip(self.denoisers, of_each_denoiser(updates, self.denoisers), strict=True))
        if is_for_both(path):
            return dict.fromkeys(self.denoisers, updates)
        if (number := denoiser_of(path)) is None:
            remedy = "Put `high`, `low` or `both` in its name, to say which it was trained for."
            raise InputError(f"{self.model_name} has two denoisers. {remedy}")
        return {self.denoisers[number]: updates}

    def _in_our_layout(self, updates: dict[str, Update]) -> dict[str, Tensor]:
        self._refuse_unknown_layers(list(updates))
        low_ranks = [update for update in updates.values() if isinstance(update, LayerUpdate)]
        if 0 < len(low_ranks) < len(updates):
            raise InputError("It is a LoKr in only some of its layers.")
        if len({update.magnitude is None for update in low_ranks}) > 1:
            raise InputError("It is a DoRA in only some of its layers.")
        weights: dict[str, Tensor] = {}
        for name, update in updates.items():
            fitted = self._fitted(name, update) if isinstance(update, LayerUpdate) else self._fitted_lokr(name, update)
            for key, tensor in fitted:
                if key in weights:
                    raise InputError(f"It changes one layer under two names, of which one is {name}.")
                weights[key] = tensor.clone(memory_format=torch.contiguous_format)
        return weights

    def _add_the_denoiser(self, denoiser: nn.Module, part: str, kind: str | None) -> None:
        layers = _adaptable(denoiser)
        self.layers |= {f"{part}.{name}": layer for name, layer in layers.items()}
        norms = {name for name, module in denoiser.named_modules() if isinstance(module, AdaLayerNormContinuous)}
        targets = {}
        for original, members in original_names(kind, layers).items():
            is_a_last_norm = members[0].removesuffix(".linear") in norms
            targets[original] = _Target(tuple(f"{part}.{member}" for member in members), is_a_last_norm)
        targets |= {name: _Target((f"{part}.{name}",)) for name in layers}
        targets |= {name.removesuffix(".0"): targets[name] for name in layers if name.endswith("to_out.0")}
        for prefix in _DENOISER_PREFIXES:
            self.targets |= {prefix + _flat(name): target for name, target in targets.items()}

    def _add_an_encoder(self, encoder: nn.Module, part: str, prefixes: list[str]) -> None:
        for name, layer in _adaptable(encoder).items():
            self.layers[f"{part}.{name}"] = layer
            bare = _flat(name.removeprefix("text_model."))  # which transformers has dropped from some of CLIP's classes
            for prefix in prefixes:
                for key in (f"{prefix}_{bare}", f"{prefix}_text_model_{bare}"):
                    self.targets[key] = _Target((f"{part}.{name}",))

    def _refuse_unknown_layers(self, names: list[str]) -> None:
        unknown = [name for name in names if _flat(name) not in self.targets]
        if unknown and all(name.startswith(_TEXT_PREFIXES) for name in unknown) and len(unknown) < len(names):
            raise InputError(f"It changes {unknown[0]}, and of text encoders, only this model's CLIP can be adapted.")
        if unknown and all("llm_adapter" in name for name in unknown):
            raise InputError(f"It changes {unknown[0]}, in the text's adapter, and only the denoiser can be adapted.")
        if unknown:
            share = "all" if unknown == names else f"{len(unknown):,}"
            raise InputError(f"{self.model_name} lacks {share} of its layers, such as {unknown[0]}. {_ANOTHER_MODEL}")

    def _fitted(self, name: str, update: LayerUpdate) -> Iterator[tuple[str, Tensor]]:
        """One update's tensors, cut apart for the layers that it covers, and in the shapes that peft gives them."""
        target, rank = self.targets[_flat(name)], len(update.down)
        shapes = [self.layers[layer].weight.shape for layer in target.layers]
        heights, inputs = [shape[0] for shape in shapes], shapes[0][1:]
        self._refuse_another_size(name, (update.up.numel() // rank, update.down.numel() // rank))

        def rows_of_each(tensor: Tensor) -> tuple[Tensor, ...]:
            rows = tensor.reshape(sum(heights), -1)
            return (rows.roll(len(rows) // 2, 0) if target.swaps_halves else rows).split(heights)

        kernel = (1,) * (len(inputs) - 1)
        for layer, up in zip(target.layers, rows_of_each(update.up), strict=True):
            yield f"{layer}.lora_A.weight", update.down.reshape(rank, *inputs)
            yield f"{layer}.lora_B.weight", up.reshape(-1, rank, *kernel)
        if update.magnitude is not None:
            if update.magnitude.numel() != sum(heights):
                raise InputError(f"Its tensors for {name} don't fit each other.")
            for layer, lengths in zip(target.layers, rows_of_each(update.magnitude), strict=True):
                yield f"{layer}.lora_magnitude_vector.weight", lengths.reshape((1, -1, *kernel) if kernel else -1)

    def _fitted_lokr(self, name: str, update: KroneckerUpdate) -> Iterator[tuple[str, Tensor]]:
        """The same for a LoKr. Layers that the file has joined share w2, and each takes its rows of w1."""
        target = self.targets[_flat(name)]
        layers = [self.layers[layer] for layer in target.layers]
        if not (target.layers[0].startswith(self.denoisers[0]) and isinstance(layers[0], nn.Linear)):
            raise InputError(f"It changes {name}, and a LoKr can be read only for the denoiser's linear layers.")
        (w1_rows, w1_columns), (w2_rows, w2_columns) = update.w1.shape, update.w2_shape
        self._refuse_another_size(name, (w1_rows * w2_rows, w1_columns * w2_columns))
        heights = [len(layer.weight) for layer in layers]
        if any(height % w2_rows for height in heights) or (target.swaps_halves and w1_rows % 2):
            raise InputError(f"Its {name} joins layers that diffusers keeps apart, and this LoKr can't be cut there.")
        w1 = update.w1.roll(w1_rows // 2, 0) if target.swaps_halves else update.w1
        for layer, own_rows in zip(target.layers, w1.split([height // w2_rows for height in heights]), strict=True):
            yield f"{layer}.lokr_w1", own_rows
            for factor, matrix in update.w2_factors.items():
                yield f"{layer}.lokr_{factor}", matrix

    def _refuse_another_size(self, name: str, in_the_file: tuple[int, int]) -> None:
        """Raises unless the model's layers of this name have, together, so many outputs and inputs."""
        weights = [self.layers[layer].weight for layer in self.targets[_flat(name)].layers]
        outputs, inputs = sum(map(len, weights)), weights[0][0].numel()
        if in_the_file != (outputs, inputs):
            raise InputError(
                f"Its {name} is for a layer of {in_the_file[0]}×{in_the_file[1]}, where {self.model_name} has "
                f"{outputs}×{inputs}. {_ANOTHER_MODEL}"
            )


def attach_like(weights: dict[str, Tensor], model: Model, recipe: Recipe) -> Adapter:
    """An adapter with the layers and the ranks of these weights, which `LoraReader.read` gave."""
    if recipe.lora_variant == "lokr":
        return StoredLokr(model, weights)
    return {"lora": Lora, "dora": Dora}[recipe.lora_variant](model, recipe, like=weights)


def recipe_to_attach(weights: dict[str, Tensor], recipe: Recipe) -> Recipe:
    """The recipe for `attach_like`. Such weights hold their own scale, and show what they adapt."""
    return recipe.model_copy(update=shape_of(weights) | {"lora_alpha": None, "use_rslora": False})


def shape_of(weights: dict[str, Tensor]) -> dict[str, Any]:
    """The values of a recipe that these weights show."""
    if any(name.endswith(".lokr_w1") for name in weights):
        rank = min(highest_lokr_rank(weights), MAX_RANK)
        return {"lora_rank": rank, "lora_variant": "lokr", "train_text_encoder": False}
    return {
        "lora_rank": highest_rank(weights),
        "lora_variant": "dora" if any("lora_magnitude_vector" in name for name in weights) else "lora",
        "train_text_encoder": any(name.startswith("text_encoder") for name in weights),
    }


def digest_of(weights: dict[str, Tensor]) -> str:
    """Identifies weights that `LoraReader.read` gave, whatever the name and the layout of their file."""
    hasher = hashlib.sha256()
    for name, tensor in weights.items():
        hasher.update(name.encode())
        hasher.update(tensor.numpy().data)
    return hasher.hexdigest()[:32]


def _comfyui_names_of(encoder: str) -> tuple[str, ...]:
    """SD 2 has a larger CLIP in the place of SD's."""
    return (encoder, "clip_h") if encoder == "clip_l" else (encoder,)


def _adaptable(part: nn.Module) -> dict[str, nn.Module]:
    return {name: layer for name, layer in part.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)}


def _flat(name: str) -> str:
    return name.replace(".processor.", ".").replace(".", "_")
