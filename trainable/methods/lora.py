"""LoRA (Hu et al. 2021), through peft."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, ClassVar

import torch
from peft import LoraConfig, LoraModel
from peft.tuners.lora import LoraLayer
from peft.tuners.tuners_utils import BaseTuner
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.formats.kohya import KohyaFile, base_model_marks, lora_to_kohya
from trainable.formats.low_rank import DOWN, adapted_layers
from trainable.methods.bypass import Bypass, routed, unrouted
from trainable.models.layers import lora_targets, targeted
from trainable.models.model import Model
from trainable.models.source import ModelSource
from trainable.registry.families import Family

_PEFT_INITS = {"gaussian": "gaussian", "kaiming": True}  # peft's word for each `lora_init`


class Lora:
    """The adapter of a LoRA, which peft builds. Where it can, it then runs as a bypass, which is faster."""

    peft_options: ClassVar[dict[str, Any]] = {}

    def __init__(self, model: Model, recipe: Recipe, like: Mapping[str, Tensor] | None = None) -> None:
        """With `like`, it has the layers and the ranks of those exported weights, whatever the recipe's are."""
        self.scale = recipe.lora_scale
        shapes = _shapes_of(like) if like else _shapes_in(recipe, model)
        self.tuners: dict[str, LoraModel] = {}
        self.parameters: dict[str, nn.Parameter] = {}
        for part, shape in shapes.items():
            config = LoraConfig(
                **shape,
                **self.peft_options,
                lora_dropout=recipe.lora_dropout,
                use_rslora=recipe.use_rslora,
                init_lora_weights=_PEFT_INITS[recipe.lora_init],
            )
            self.tuners[part] = LoraModel(model.parts[part], config, "default")
            self.parameters |= weights_in_fp32(model, part)
        for tuner in self.tuners.values():
            tuner.eval()

        self._on_the_model = ExitStack()
        self.bypass = None
        adapted = {part: denoiser for part, denoiser in model.denoisers.items() if part in shapes}
        if adapted and _runs_as_a_bypass(model, recipe):
            self.bypass = Bypass(list(adapted.values()), model.dtype)
            for part in adapted:
                self.tuners.pop(part).unload()
            self._on_the_model.enter_context(routed([self.bypass], [1]))
        elif model.dtype != torch.float32 and not model.compiles:
            _run_in_half_precision(model)

    def export(self) -> dict[str, Tensor]:
        """The weights, with the scale folded into B for the sake of loaders that know nothing of alpha or rsLoRA."""
        return {name: weight.detach() * self._scale_folded_into(name) for name, weight in self.parameters.items()}

    @torch.no_grad()
    def load(self, exported: dict[str, Tensor]) -> None:
        for name, weight in self.parameters.items():
            weight.copy_(exported[name] / self._scale_folded_into(name))

    @contextmanager
    def switched_off(self) -> Iterator[None]:
        """Inside it, the model answers as the base model does."""
        without_the_bypass = unrouted(self.bypass) if self.bypass else nullcontext()
        with without_the_bypass, disabled(self.tuners.values()):
            yield

    def detach(self) -> None:
        self._on_the_model.close()
        for tuner in self.tuners.values():
            tuner.unload()

    def _scale_folded_into(self, name: str) -> float:
        return self.scale if ".lora_B." in name else 1.0


attach = Lora


@contextmanager
def disabled(tuners: Iterable[BaseTuner]) -> Iterator[None]:
    """Inside it, peft's layers pass their inputs to the frozen ones alone."""
    with ExitStack() as off:
        for tuner in tuners:
            tuner.disable_adapter_layers()
            off.callback(tuner.enable_adapter_layers)
        yield


def weights_in_fp32(model: Model, part: str) -> dict[str, nn.Parameter]:
    """Casts the weights that peft has added to a part up to fp32, and returns them under their exported names."""
    weights = {}
    for name, weight in model.parts[part].named_parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()
            weights[f"{part}.{name.replace('.default', '')}"] = weight
    return weights


def _shapes_in(recipe: Recipe, model: Model) -> dict[str, dict[str, Any]]:
    """The layers, ranks and alphas that a recipe asks for, as peft's arguments for each part."""
    targets = {part: lora_targets(denoiser, model.family, recipe) for part, denoiser in model.denoisers.items()}
    if recipe.train_text_encoder:
        targets |= {encoder.part: list(encoder.lora_targets) for encoder in model.family.trainable_encoders}
    for part, layers in model.starting_layers.items():
        targets[part] = [*targeted(model.parts[part], targets[part]), *layers]
    sizes = {"r": recipe.lora_rank, "lora_alpha": recipe.lora_alpha or recipe.lora_rank}
    return {part: sizes | {"target_modules": modules} for part, modules in targets.items()}


def _shapes_of(exported: Mapping[str, Tensor]) -> dict[str, dict[str, Any]]:
    """The layers and ranks that exported weights have, as peft's arguments for each part. Their scale is 1."""
    layers: dict[str, dict[int, list[str]]] = {}  # by part and rank
    for name in adapted_layers(exported):
        part, _, layer = name.partition(".")
        rank = len(exported[name + DOWN])
        layers.setdefault(part, {}).setdefault(rank, []).append(re.escape(layer))
    shapes = {}
    for part, by_rank in layers.items():
        rank_by_pattern = {f"^(?:{'|'.join(names)})": rank for rank, names in by_rank.items()}
        shapes[part] = {
            "target_modules": "|".join(rank_by_pattern),
            "rank_pattern": rank_by_pattern,
            "alpha_pattern": rank_by_pattern,
        }
    return shapes


def _runs_as_a_bypass(model: Model, recipe: Recipe) -> bool:
    # The compiler fuses peft's layers itself.
    return recipe.method_spec.has_bypass and not recipe.lora_dropout and not model.compiles


def _run_in_half_precision(model: Model) -> None:
    """Has peft's own layers run under autocast when sampling too, and not cast each input up to fp32 and back."""
    for layer in nn.ModuleDict(model.denoisers).modules():
        if isinstance(layer, LoraLayer):
            layer.cast_input_dtype_enabled = False
            layer.forward = torch.autocast(model.device.type, model.dtype)(layer.forward)


def count_weights(denoiser: Any, source: ModelSource, recipe: Recipe) -> int:
    layers: Any = targeted(denoiser, lora_targets(denoiser, source.family, recipe)).values()
    inputs = sum(layer.weight[0].numel() for layer in layers)
    outputs = sum(len(layer.weight) for layer in layers)
    return int(recipe.lora_rank * (inputs + outputs)) * len(source.denoisers)


def to_kohya(exported: dict[str, Any], family: Family, recipe: Recipe) -> KohyaFile:
    rank = str(recipe.lora_rank)
    metadata = {"ss_network_module": "networks.lora", "ss_network_dim": rank, "ss_network_alpha": rank}
    return KohyaFile(lora_to_kohya(exported, family), metadata | base_model_marks(exported, family))
