"""Another trainer's LoRA, in the layout of our own. Every tensor of its file finds its layer, or none is used."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from diffusers.models.normalization import AdaLayerNormContinuous
from torch import Tensor, nn

from trainable.config import MAX_RANK, Recipe
from trainable.errors import InputError
from trainable.formats.experts import denoiser_of, is_for_both, of_each_denoiser
from trainable.formats.lora_file import KroneckerUpdate, LayerUpdate, Update, mismatch_error, read_lora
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
from trainable.registry.families import TextEncoder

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
    """The model's layers that one name in a file stands for. A file may stack the rows of several, as in `qkv`."""

    layers: tuple[str, ...]
    swaps_halves: bool = False  # diffusers has the last norm's scale before its shift, and the original has it after


class LoraReader:
    """Fits LoRA files to one model. It needs only the model's configs."""

    def __init__(self, source: ModelSource) -> None:
        self.model_name = source.name
        self.denoisers = source.denoisers
        self.layers: dict[str, Any] = {}  # each layer that can be adapted, by its name in our own files
        self.targets: dict[str, _Target] = {}  # by every name that a file might use, with underscores for dots
        self._add_the_denoiser(source)
        for number, encoder in enumerate(source.family.trainable_encoders, 1):
            if source.has(encoder.part):
                self._add_an_encoder(hollow_part(source, encoder.part), encoder.part, _prefixes_of(encoder, number))

    def read(self, *paths: Path) -> dict[str, Tensor]:
        """Returns a file's weights, or a pair's, as `Lora.export` would. Raises InputError with why it can't."""
        if any(path.suffix.lower() in PICKLES for path in paths):
            raise InputError("It is a pickle, which can run code when loaded. Convert it to .safetensors.")
        weights: dict[str, Tensor] = {}
        for path in paths:
            for denoiser, updates in self._by_denoiser(path, read_lora(path)).items():
                for key, tensor in self._in_our_layout(updates).items():
                    weights[self._moved_to(denoiser, key)] = tensor
        return dict(sorted(weights.items()))

    def _add_the_denoiser(self, source: ModelSource) -> None:
        denoiser, part = hollow_denoiser(source), source.family.denoiser
        layers = _adaptable(denoiser)
        self.layers |= {f"{part}.{name}": layer for name, layer in layers.items()}
        last_norms = {name for name, module in denoiser.named_modules() if isinstance(module, AdaLayerNormContinuous)}

        targets = {}
        for original_name, names in original_names(source.family.original_names, layers).items():
            is_a_last_norm = names[0].removesuffix(".linear") in last_norms
            targets[original_name] = _Target(tuple(f"{part}.{name}" for name in names), swaps_halves=is_a_last_norm)
        targets |= {name: _Target((f"{part}.{name}",)) for name in layers}
        # Older files name `to_out.0` without its number.
        targets |= {name.removesuffix(".0"): targets[name] for name in layers if name.endswith("to_out.0")}
        for prefix in _DENOISER_PREFIXES:
            self.targets |= {prefix + _underscored(name): target for name, target in targets.items()}

    def _add_an_encoder(self, encoder: nn.Module, part: str, prefixes: list[str]) -> None:
        for name, layer in _adaptable(encoder).items():
            self.layers[f"{part}.{name}"] = layer
            target = _Target((f"{part}.{name}",))
            # transformers has dropped `text_model` from some of CLIP's classes, so a file may have it or not.
            bare_name = _underscored(name.removeprefix("text_model."))
            for prefix in prefixes:
                self.targets[f"{prefix}_{bare_name}"] = target
                self.targets[f"{prefix}_text_model_{bare_name}"] = target

    def _by_denoiser(self, path: Path, updates: dict[str, Update]) -> dict[str, dict[str, Update]]:
        """Shares out a file's updates. Of two denoisers, our own files hold both; any other's name says which."""
        if len(self.denoisers) == 1:
            return {self.denoisers[0]: updates}

        first_prefix, second_prefix = (f"{denoiser}." for denoiser in self.denoisers)
        if any(name.startswith(second_prefix) for name in updates):
            if not all(name.startswith((first_prefix, second_prefix)) for name in updates):
                raise InputError("It names the denoiser for only some of its layers.")
            return dict(zip(self.denoisers, of_each_denoiser(updates, self.denoisers), strict=True))
        if is_for_both(path):
            return dict.fromkeys(self.denoisers, updates)
        number = denoiser_of(path)
        if number is None:
            remedy = "Put `high`, `low` or `both` in the file's name, to say which it was trained for."
            raise InputError(f"{self.model_name} has two denoisers. {remedy}")
        return {self.denoisers[number]: updates}

    def _moved_to(self, denoiser: str, key: str) -> str:
        """Both denoisers have the same layers, so weights are fitted to the first and then renamed for their own."""
        part, _, rest = key.partition(".")
        return f"{denoiser}.{rest}" if part == self.denoisers[0] else key

    def _in_our_layout(self, updates: dict[str, Update]) -> dict[str, Tensor]:
        self._refuse_unknown_layers(list(updates))
        _refuse_mixed_kinds(list(updates.values()))
        weights: dict[str, Tensor] = {}
        for name, update in updates.items():
            fitted = self._fit_lora(name, update) if isinstance(update, LayerUpdate) else self._fit_lokr(name, update)
            for key, tensor in fitted:
                if key in weights:
                    raise InputError(f"It changes one layer under two names, of which one is {name}.")
                weights[key] = tensor.clone(memory_format=torch.contiguous_format)
        return weights

    def _refuse_unknown_layers(self, names: list[str]) -> None:
        unknown = [name for name in names if _underscored(name) not in self.targets]
        if not unknown:
            return
        some_are_known = len(unknown) < len(names)
        if some_are_known and all(name.startswith(_TEXT_PREFIXES) for name in unknown):
            raise InputError(f"It changes {unknown[0]} in a text encoder, and only this model's CLIP can be adapted.")
        if all("llm_adapter" in name for name in unknown):
            raise InputError(f"It changes {unknown[0]}, in the text's adapter, and only the denoiser can be adapted.")
        how_many = f"{len(unknown):,}" if some_are_known else "all"
        raise InputError(f"{self.model_name} lacks {how_many} of its layers, such as {unknown[0]}. {_ANOTHER_MODEL}")

    def _fit_lora(self, name: str, update: LayerUpdate) -> Iterator[tuple[str, Tensor]]:
        """Yields an update's tensors, cut apart for the layers that it covers, under peft's keys and in its shapes."""
        target = self.targets[_underscored(name)]
        rank = len(update.down)
        self._refuse_another_size(name, outputs=update.up.numel() // rank, inputs=update.down.numel() // rank)
        heights = self._heights(target)
        input_shape = self.layers[target.layers[0]].weight.shape[1:]
        unit_kernel = (1,) * (len(input_shape) - 1)  # (1, 1) for a convolution, and nothing for a linear layer

        ups = _rows_of_each_layer(update.up, heights, target.swaps_halves)
        for layer, up in zip(target.layers, ups, strict=True):
            yield f"{layer}.lora_A.weight", update.down.reshape(rank, *input_shape)
            yield f"{layer}.lora_B.weight", up.reshape(-1, rank, *unit_kernel)

        if update.magnitude is None:
            return
        if update.magnitude.numel() != sum(heights):
            raise mismatch_error(name)
        magnitude_shape = (1, -1, *unit_kernel) if unit_kernel else (-1,)
        magnitudes = _rows_of_each_layer(update.magnitude, heights, target.swaps_halves)
        for layer, magnitude in zip(target.layers, magnitudes, strict=True):
            yield f"{layer}.lora_magnitude_vector.weight", magnitude.reshape(magnitude_shape)

    def _fit_lokr(self, name: str, update: KroneckerUpdate) -> Iterator[tuple[str, Tensor]]:
        """Yields a LoKr's tensors under peft's keys. Layers that the file has joined share w2, and divide w1's rows."""
        target = self.targets[_underscored(name)]
        first_layer = target.layers[0]
        if not first_layer.startswith(self.denoisers[0]) or not isinstance(self.layers[first_layer], nn.Linear):
            raise InputError(f"It changes {name}, and a LoKr can be read only for the denoiser's linear layers.")
        w1_rows, w1_columns = update.w1.shape
        w2_rows, w2_columns = update.w2_shape
        self._refuse_another_size(name, outputs=w1_rows * w2_rows, inputs=w1_columns * w2_columns)

        # Each row of w1 makes `w2_rows` rows of the product, so the product can be cut only between those groups.
        heights = self._heights(target)
        layers_end_between_groups = all(height % w2_rows == 0 for height in heights)
        halves_end_between_groups = not target.swaps_halves or w1_rows % 2 == 0
        if not (layers_end_between_groups and halves_end_between_groups):
            raise InputError(f"Its {name} joins layers that diffusers keeps apart, and this LoKr can't be cut there.")

        w1s = _rows_of_each_layer(update.w1, [height // w2_rows for height in heights], target.swaps_halves)
        for layer, w1 in zip(target.layers, w1s, strict=True):
            yield f"{layer}.lokr_w1", w1
            for factor, matrix in update.w2_factors.items():
                yield f"{layer}.lokr_{factor}", matrix

    def _heights(self, target: _Target) -> list[int]:
        """Returns how many outputs each of a target's layers has."""
        return [len(self.layers[layer].weight) for layer in target.layers]

    def _refuse_another_size(self, name: str, outputs: int, inputs: int) -> None:
        """Raises InputError unless the model's layers of this name have, together, so many outputs and inputs."""
        target = self.targets[_underscored(name)]
        model_outputs = sum(self._heights(target))
        model_inputs = self.layers[target.layers[0]].weight[0].numel()
        if (outputs, inputs) != (model_outputs, model_inputs):
            raise InputError(
                f"Its {name} is for a layer of {outputs}×{inputs}, where {self.model_name} has "
                f"{model_outputs}×{model_inputs}. {_ANOTHER_MODEL}"
            )


def attach_like(weights: dict[str, Tensor], model: Model, recipe: Recipe) -> Adapter:
    """Attaches an adapter with the layers and the ranks of these weights, which `LoraReader.read` gave."""
    if recipe.lora_variant == "lokr":
        return StoredLokr(model, weights)
    adapter_class = {"lora": Lora, "dora": Dora}[recipe.lora_variant]
    return adapter_class(model, recipe, like=weights)


def recipe_to_attach(weights: dict[str, Tensor], recipe: Recipe) -> Recipe:
    """Returns the recipe for `attach_like`. Such weights hold their own scale, and show what they adapt."""
    return recipe.model_copy(update=recipe_values_of(weights) | {"lora_alpha": None, "use_rslora": False})


def recipe_values_of(weights: dict[str, Tensor]) -> dict[str, Any]:
    """Returns the keys of a recipe that can be told from these weights, with their values."""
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


def _prefixes_of(encoder: TextEncoder, number: int) -> list[str]:
    """Lists what trainers put before the layers' names in a model's first, second or later text encoder."""
    prefixes = [encoder.part, encoder.short_name, f"lora_te{number}", f"text_encoders_{encoder.short_name}_transformer"]
    if encoder.short_name == "clip_l":
        prefixes.append("text_encoders_clip_h_transformer")  # ComfyUI's name for the larger CLIP that SD 2 has instead
    if number == 1:
        prefixes.append("lora_te")
    return prefixes


def _refuse_mixed_kinds(updates: list[Update]) -> None:
    loras = [update for update in updates if isinstance(update, LayerUpdate)]
    if 0 < len(loras) < len(updates):
        raise InputError("It is a LoKr in only some of its layers.")
    doras = [update for update in loras if update.magnitude is not None]
    if 0 < len(doras) < len(loras):
        raise InputError("It is a DoRA in only some of its layers.")


def _rows_of_each_layer(stacked: Tensor, heights: list[int], swaps_halves: bool) -> tuple[Tensor, ...]:
    """Cuts a tensor into a matrix for each of the layers whose rows a file has stacked in it."""
    rows = stacked.reshape(sum(heights), -1)
    if swaps_halves:
        rows = rows.roll(len(rows) // 2, dims=0)
    return rows.split(heights)


def _adaptable(part: nn.Module) -> dict[str, nn.Module]:
    return {name: layer for name, layer in part.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)}


def _underscored(name: str) -> str:
    """Spells a layer's name as kohya would, without the `processor` that older diffusers files have in it."""
    return name.replace(".processor.", ".").replace(".", "_")
