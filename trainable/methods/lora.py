"""LoRA (Hu et al. 2021) and DoRA (Liu et al. 2024), through peft."""

from contextlib import ExitStack
from typing import Any

import torch
from peft import LoraConfig, LoraModel
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.formats.kohya import KohyaFile, base_model_marks, lora_to_kohya
from trainable.methods.bypass import Bypass, routed
from trainable.models.layers import lora_targets, targeted
from trainable.models.model import Model
from trainable.models.source import ModelSource
from trainable.registry.families import Family


class Lora:
    """The adapter of a LoRA or a DoRA, which peft builds. A plain LoRA then runs as a bypass, which is faster."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        self.scale = recipe.lora_scale
        targets = {model.family.denoiser: lora_targets(model.denoiser, model.family, recipe)}
        if recipe.train_text_encoder:
            targets |= {encoder.part: list(encoder.lora_targets) for encoder in model.family.trainable_encoders}

        self.tuners = []
        self.parameters: dict[str, nn.Parameter] = {}
        for part, modules in targets.items():
            config = LoraConfig(
                r=recipe.lora_rank,
                lora_alpha=recipe.lora_alpha or recipe.lora_rank,
                lora_dropout=recipe.lora_dropout,
                use_rslora=recipe.use_rslora,
                use_dora=recipe.is_dora,
                target_modules=modules,
                init_lora_weights=recipe.lora_init == "kaiming" or "gaussian",  # peft's True is Kaiming's
            )
            self.tuners.append(LoraModel(model.parts[part], config, "default"))
            for name, parameter in model.parts[part].named_parameters():
                if parameter.requires_grad:
                    parameter.data = parameter.data.float()  # peft gives adapters the frozen weights' type
                    self.parameters[f"{part}.{name.replace('.default.', '.')}"] = parameter
        for tuner in self.tuners:
            tuner.eval()

        self._on_the_model = ExitStack()
        self.bypass = None
        if _runs_as_a_bypass(model, recipe):
            self.bypass = Bypass(model.denoiser, model.dtype)
            self.tuners.pop(0).unload()  # the denoiser's
            self._on_the_model.enter_context(routed([self.bypass], [1]))
        elif model.dtype != torch.float32 and not model.compiles:
            _run_in_half_precision(model)

    def export(self) -> dict[str, Tensor]:
        """The scale is folded into B, so the file is right in loaders that know nothing of alpha or rsLoRA."""
        return {name: weight.detach() * self._folded(name) for name, weight in self.parameters.items()}

    @torch.no_grad()
    def load(self, exported: dict[str, Tensor]) -> None:
        for name, weight in self.parameters.items():
            weight.copy_(exported[name] / self._folded(name))

    def detach(self) -> None:
        self._on_the_model.close()
        for tuner in self.tuners:
            tuner.unload()

    def _folded(self, name: str) -> float:
        return self.scale if ".lora_B." in name else 1.0


attach = Lora


def _runs_as_a_bypass(model: Model, recipe: Recipe) -> bool:
    return not (recipe.is_dora or recipe.lora_dropout or model.compiles)  # the compiler fuses peft's layers itself


def _run_in_half_precision(model: Model) -> None:
    """Has peft's own layers run under autocast when sampling too, and not cast each input up to fp32 and back."""
    for layer in model.denoiser.modules():
        if isinstance(layer, LoraLayer):
            layer.cast_input_dtype_enabled = False
            layer.forward = torch.autocast(model.device.type, model.dtype)(layer.forward)


def count_weights(denoiser: Any, source: ModelSource, recipe: Recipe) -> int:
    layers: Any = targeted(denoiser, lora_targets(denoiser, source.family, recipe)).values()
    inputs = sum(layer.weight[0].numel() for layer in layers)
    outputs = sum(len(layer.weight) for layer in layers)
    magnitudes = outputs if recipe.is_dora else 0
    return int(recipe.lora_rank * (inputs + outputs) + magnitudes)


def to_kohya(exported: dict[str, Any], family: Family, recipe: Recipe) -> KohyaFile:
    rank = str(recipe.lora_rank)
    metadata = {"ss_network_module": "networks.lora", "ss_network_dim": rank, "ss_network_alpha": rank}
    return KohyaFile(lora_to_kohya(exported, family), metadata | base_model_marks(exported, family))
