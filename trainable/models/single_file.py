"""What the header of a single .safetensors file says: what kind of file it is, and how its model was trained."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open

from trainable.errors import InputError
from trainable.registry.families import FAMILIES

SCALES = (".scale_weight", ".weight_scale")  # by which a layer's fp8 or int8 weights are multiplied

_ADAPTER = re.compile(r"lora[._](A|B|up|down|linear_layer)|lo(kr|ha)_|hada_w|\.oft_|^lora_(unet|te)")
_PACKED = re.compile(r"quant_state|\.absmax|\.qweight|weight_scale_2|\.SCB$")
_ORIGINAL_LAYOUTS = ("model.diffusion_model.", "double_blocks.", "joint_blocks.")


@dataclass(frozen=True)
class SingleFile:
    """The header of a model that comes as one safetensors file."""

    path: str
    shapes: dict[str, list[int]]
    metadata: dict[str, str]

    @classmethod
    def read(cls, path: str) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
                metadata = file.metadata() or {}
        except SafetensorError as error:
            remedy = (
                "Download it again." if path.lower().endswith(".safetensors") else "Name one, or a diffusers folder."
            )
            raise InputError.at("model", f"{path} isn't a whole .safetensors file ({error}). {remedy}") from None
        if any(map(_ADAPTER.search, shapes)):
            raise InputError.at("model", f"{path} is a LoRA or another adapter. Name the model that it was trained on.")
        if any(map(_PACKED.search, shapes)):
            raise InputError.at("model", f"{path} is packed for inference. Name its bf16, fp16 or fp8 file instead.")
        return cls(path, shapes, metadata)

    @property
    def is_scaled(self) -> bool:
        return any(name.endswith(SCALES) for name in self.shapes)

    @property
    def schedule(self) -> dict[str, Any]:
        """Changes to its base model's scheduler, from the marks that ComfyUI and A1111 go by."""
        is_velocity = "v_pred" in self.shapes or self.metadata.get("modelspec.prediction_type") == "v"
        velocity = {"prediction_type": "v_prediction"} if is_velocity else {}
        # A sampler must then start from the last step, where there is no signal at all (Lin et al. 2023).
        zero_snr = {"rescale_betas_zero_snr": True, "timestep_spacing": "trailing"} if "ztsnr" in self.shapes else {}
        return {**velocity, **zero_snr}

    def guess_its_base(self) -> str:
        # diffusers takes whatever it doesn't recognise for SD 1.5, so only ask about files in an original layout.
        if not any(name.startswith(_ORIGINAL_LAYOUTS) for name in self.shapes):
            raise InputError.at(
                "model", f"can't tell which model {self.path} is. Add base_model: its hub name or folder."
            )
        import torch
        from diffusers.loaders.single_file_utils import fetch_diffusers_config

        hollow = {name: torch.empty(shape, device="meta") for name, shape in self.shapes.items()}
        guess = str(fetch_diffusers_config(hollow)["pretrained_model_name_or_path"])
        if guess.startswith("stabilityai/stable-diffusion-2"):
            message = f"{self.path} is an SD 2 model, whose pipeline has left the Hub. Add base_model: a copy of it."
            raise InputError.at("model", message)
        # Their distilled models have the same tensors, as a flow model that edits has those of the one that draws.
        editors = [family.name for family in FAMILIES.values() if family.edits and family.is_flow]
        if re.search("FLUX.2|Z-Image", guess) or any(name in Path(self.path).name.lower() for name in editors):
            raise InputError.at("model", f"{self.path} could be one of several models. Add base_model: its hub name.")
        return guess
