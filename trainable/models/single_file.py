"""What the header of a single .safetensors file says: what kind of file it is, and how its model was trained."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open

from trainable.errors import InputError
from trainable.registry.families import FAMILIES

SCALES = (".scale_weight", ".weight_scale")  # how the keys of fp8 or int8 weights' scales end

_ADAPTER_KEY = re.compile(r"lora[._](A|B|up|down|linear_layer)|lo(kr|ha)_|hada_w|\.oft_|^lora_(unet|te)")
_PACKED_KEY = re.compile(r"quant_state|\.absmax|\.qweight|weight_scale_2|\.SCB$")
_ORIGINAL_LAYOUTS = ("model.diffusion_model.", "double_blocks.", "joint_blocks.")
_AMBIGUOUS_GUESSES = re.compile("FLUX.2|Z-Image")  # their base and distilled models have the same tensors


@dataclass(frozen=True)
class SingleFile:
    """The header of a model that comes as one safetensors file."""

    path: str
    shapes: dict[str, list[int]]
    metadata: dict[str, str]

    @classmethod
    def read(cls, path: str) -> Self:
        """Reads a file's header. Raises InputError if the file is damaged, an adapter, or packed for inference."""
        try:
            with safe_open(path, "numpy") as file:
                shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
                metadata = file.metadata() or {}
        except SafetensorError as error:
            has_the_ending = path.lower().endswith(".safetensors")
            remedy = "Download it again." if has_the_ending else "Name a .safetensors file or a diffusers folder."
            raise InputError.at("model", f"{path} isn't a whole .safetensors file ({error}). {remedy}") from None
        if any(_ADAPTER_KEY.search(name) for name in shapes):
            raise InputError.at("model", f"{path} is a LoRA or another adapter. Name the model that it was trained on.")
        if any(_PACKED_KEY.search(name) for name in shapes):
            raise InputError.at("model", f"{path} is packed for inference. Name its bf16, fp16 or fp8 file instead.")
        return cls(path, shapes, metadata)

    @property
    def is_scaled(self) -> bool:
        """Whether any of its weights comes with scales to multiply it by."""
        return any(name.endswith(SCALES) for name in self.shapes)

    @property
    def schedule(self) -> dict[str, Any]:
        """The changes to its base model's scheduler, from the marks that ComfyUI and A1111 go by."""
        changes: dict[str, Any] = {}
        if "v_pred" in self.shapes or self.metadata.get("modelspec.prediction_type") == "v":
            changes["prediction_type"] = "v_prediction"
        if "ztsnr" in self.shapes:
            # A sampler must then start from the last step, where there is no signal at all (Lin et al. 2023).
            changes |= {"rescale_betas_zero_snr": True, "timestep_spacing": "trailing"}
        return changes

    def guess_its_base(self) -> str:
        """Returns the hub name of the pipeline that its tensors fit. Raises InputError unless that is certain."""
        # diffusers takes whatever it doesn't recognise for SD 1.5, so only ask about files in an original layout.
        if not any(name.startswith(_ORIGINAL_LAYOUTS) for name in self.shapes):
            message = f"can't tell which model {self.path} is. Add base_model: its hub name or folder."
            raise InputError.at("model", message)

        import torch
        from diffusers.loaders.single_file_utils import fetch_diffusers_config

        hollow = {name: torch.empty(shape, device="meta") for name, shape in self.shapes.items()}
        guess = str(fetch_diffusers_config(hollow)["pretrained_model_name_or_path"])
        if guess.startswith("stabilityai/stable-diffusion-2"):
            message = f"{self.path} is an SD 2 model, whose pipeline has left the Hub. Add base_model: a copy of it."
            raise InputError.at("model", message)
        if _AMBIGUOUS_GUESSES.search(guess) or self._is_named_like_an_edit_model():
            raise InputError.at("model", f"{self.path} could be one of several models. Add base_model: its hub name.")
        return guess

    def _is_named_like_an_edit_model(self) -> bool:
        """Only its name can tell: a flow model that edits has the same tensors as the one that draws."""
        filename = Path(self.path).name.lower()
        return any(family.name in filename for family in FAMILIES.values() if family.edits and family.is_flow)
