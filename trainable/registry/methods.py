"""What can be trained. Each one's tensor code is the module of its name in `trainable.methods`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trainable.registry.families import Family


@dataclass(frozen=True)
class Method:
    """What planning and exporting need to know of a way of fine-tuning."""

    name: str
    weights_file: str  # the name that diffusers expects
    rates: tuple[float, float]  # from harmless to ruinous, which is what `find-lr` covers
    keys: tuple[str, ...] = ()  # the `train` keys that not every method takes
    required_keys: dict[str, str] = field(default_factory=dict)  # each with an example
    suits: Callable[[Family], bool] = lambda _: True
    trains_text: bool = False  # whatever `train_text_encoder` says
    strength_marker: str | None = None  # in the names of the tensors that scale its whole effect, if some do
    loader: Callable[[Family], str | None] = lambda _: None  # the pipeline's method that loads its file, if one does
    is_portable: bool = False  # whether ComfyUI and A1111 load such weights
    survives_fp16: bool = False  # whether rounding its weights to that leaves its pictures as they are
    whole_model: bool = False  # its weights are the denoiser's own: held in fp32, and too large to copy about
    shows_references: bool = False  # whether each example is shown its own picture, through the `image_encoder`

    def at_strength(self, exported: Mapping[str, Any], strength: float) -> dict[str, Any]:
        marker = self.strength_marker
        return {name: each * strength if marker and marker in name else each for name, each in exported.items()}


_FROZEN_MODEL_KEYS = ("quantize", "offload_blocks")

METHODS = {
    method.name: method
    for method in (
        Method(
            "lora",
            "pytorch_lora_weights.safetensors",
            rates=(1e-6, 1),
            keys=(
                "lora_variant",
                "lora_init",
                "lora_rank",
                "lora_alpha",
                "lora_dropout",
                "use_rslora",
                "lora_targets",
                "train_text_encoder",
                *_FROZEN_MODEL_KEYS,
            ),
            strength_marker=".lora_B.",
            loader=lambda family: "load_lora_weights" if family.reads_text else None,
            is_portable=True,
            survives_fp16=True,
        ),
        Method(
            "textual_inversion",
            "learned_embeds.safetensors",
            rates=(1e-5, 10),
            keys=("placeholder_token", "initializer_token", "num_vectors", *_FROZEN_MODEL_KEYS),
            required_keys={"placeholder_token": "<my-dog>", "initializer_token": "dog"},
            suits=lambda family: family.reads_text and family.encoders == family.trainable_encoders,
            trains_text=True,
            loader=lambda family: "load_textual_inversion" if len(family.encoders) == 1 else None,
            is_portable=True,
        ),
        Method("full", "diffusion_pytorch_model.safetensors", rates=(1e-8, 1e-2), whole_model=True),
        Method(
            "ip_adapter",
            "ip_adapter.safetensors",
            rates=(1e-7, 1e-1),
            keys=("image_dropout", *_FROZEN_MODEL_KEYS),
            suits=lambda family: family.takes_references,
            shows_references=True,
        ),
    )
}
