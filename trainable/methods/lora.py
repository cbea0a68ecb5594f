"""LoRA (Hu et al. 2021), through peft."""

import torch
from peft import LoraConfig, LoraModel
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.model import Model

_CLIP_TARGETS = ["q_proj", "k_proj", "v_proj", "out_proj"]


class Adapter:
    def __init__(self, model: Model, recipe: Recipe) -> None:
        self.scale = recipe.lora_scale
        targets = {model.family.denoiser: recipe.lora_targets or model.family.lora_targets}
        if recipe.train_text_encoder:
            targets |= dict.fromkeys(model.family.clips, _CLIP_TARGETS)

        self.tuners = []
        self.parameters: dict[str, nn.Parameter] = {}
        for part, modules in targets.items():
            config = LoraConfig(
                r=recipe.lora_rank,
                lora_alpha=recipe.lora_alpha or recipe.lora_rank,
                lora_dropout=recipe.lora_dropout,
                use_rslora=recipe.use_rslora,
                target_modules=modules,
                init_lora_weights="gaussian",  # as in diffusers' scripts, so that rates carry over
            )
            self.tuners.append(LoraModel(model.parts[part], config, "default"))
            for name, parameter in model.parts[part].named_parameters():
                if parameter.requires_grad:
                    parameter.data = parameter.data.float()  # peft gives adapters the frozen weights' type
                    self.parameters[f"{part}.{name.replace('.default.', '.')}"] = parameter
        for tuner in self.tuners:
            tuner.eval()

    def export(self) -> dict[str, Tensor]:
        """The scale is folded into B, so the file is right in loaders that know nothing of alpha or rsLoRA."""
        return {name: weight.detach() * self._folded(name) for name, weight in self.parameters.items()}

    @torch.no_grad()
    def load(self, exported: dict[str, Tensor]) -> None:
        for name, weight in self.parameters.items():
            weight.copy_(exported[name] / self._folded(name))

    def detach(self) -> None:
        for tuner in self.tuners:
            tuner.unload()

    def _folded(self, name: str) -> float:
        return self.scale if ".lora_B." in name else 1.0
