"""What can be trained. Each one's tensor code is the module of its name in `trainable.methods`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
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
    cannot_use: dict[str, str] = field(default_factory=dict)  # keys that must stay at their default, each with why
    suits: Callable[[Family], bool] = lambda _: True
    trains_text: bool = False  # whatever `train_text_encoder` says
    strength_marker: str | None = None  # in the names of the tensors that scale its whole effect, if some do
    # The line that loads its file for one of a family's denoisers into `pipe`, if one line does.
    loader: Callable[[Family, str], str | None] = lambda family, denoiser: None
    is_portable: bool = False  # whether ComfyUI and A1111 load such weights, and give the same output
    has_bypass: bool = False  # whether it can run around the frozen layers, as trials that share a worker must
    is_all_matrices: bool = False  # where it adapts only linear layers
    adapts_convolutions: bool = True
    grows_with_rank: bool = False  # whether its size is in proportion to `lora_rank`
    has_trainer_configs: bool = False  # whether its recipe can be written as another trainer's config
    outputs_kept: int = 1  # by each adapted layer, for the backward pass
    scratch_values: Callable[[int, int], int] = lambda rows, columns: 0  # held for a moment, by a layer of that shape
    survives_fp16: bool = False  # whether rounding its weights to that leaves its pictures as they are
    whole_model: bool = False  # its weights are the denoiser's own: held in fp32, and too large to copy about
    shows_references: bool = False  # whether each example is shown its own picture, through the `image_encoder`

    def takes(self, key: str) -> bool:
        return key in self.keys and key not in self.cannot_use

    def at_strength(self, exported: Mapping[str, Any], strength: float) -> dict[str, Any]:
        marker = self.strength_marker
        return {name: each * strength if marker and marker in name else each for name, each in exported.items()}


def _lora_loader(family: Family, denoiser: str) -> str | None:
    option = f", load_into_{denoiser}=True" if denoiser == family.second_denoiser else ""
    return f"pipe.load_lora_weights(file{option})" if family.reads_text else None


def _lokr_loader(family: Family, denoiser: str) -> str | None:
    """Few pipelines load a LoKr, but their denoisers do."""
    line = f'pipe.{denoiser}.load_lora_adapter(file, prefix="{family.denoiser}", use_safetensors=True)'
    return line if family.reads_text else None


_FROZEN_MODEL_KEYS = ("quantize", "offload_blocks")
_VARIANT_KEYS = (
    "lora_variant",
    "lora_rank",
    "lora_alpha",
    "lora_dropout",
    "use_rslora",
    "lora_targets",
    "train_text_encoder",
    "background",
    *_FROZEN_MODEL_KEYS,
)
_LORA = Method(
    "lora",
    "pytorch_lora_weights.safetensors",
    rates=(1e-6, 1),
    keys=(*_VARIANT_KEYS, "lora_init", "start_from"),
    strength_marker=".lora_B.",
    loader=_lora_loader,
    is_portable=True,
    has_bypass=True,
    is_all_matrices=True,
    grows_with_rank=True,
    has_trainer_configs=True,
    survives_fp16=True,
)

# What `method: lora` stands for, by `lora_variant`.
LORA_VARIANTS = {
    variant.name: variant
    for variant in (
        _LORA,
        replace(
            _LORA,
            name="dora",
            cannot_use=dict.fromkeys(_FROZEN_MODEL_KEYS, "reads the frozen weights at every step"),
            is_portable=False,  # ComfyUI divides by another norm
            has_bypass=False,
            is_all_matrices=False,
            # peft makes an identity of a layer's inputs, and copies of its weight.
            scratch_values=lambda rows, columns: columns**2 + 3 * rows * columns,
        ),
        replace(
            _LORA,
            name="lokr",
            keys=(*_VARIANT_KEYS, "lokr_factor"),
            cannot_use={
                "lora_dropout": "has no dropout of its inputs",
                "train_text_encoder": "has no loader for a text encoder in diffusers",
            },
            strength_marker=".lokr_w1",
            loader=_lokr_loader,
            has_bypass=False,
            adapts_convolutions=False,  # diffusers can't load a LoKr of one
            grows_with_rank=False,
            has_trainer_configs=False,
            outputs_kept=2,
        ),
    )
}

METHODS = {
    method.name: method
    for method in (
        _LORA,
        Method(
            "textual_inversion",
            "learned_embeds.safetensors",
            rates=(1e-5, 10),
            keys=("placeholder_token", "initializer_token", "num_vectors", *_FROZEN_MODEL_KEYS),
            required_keys={"placeholder_token": "<my-dog>", "initializer_token": "dog"},
            suits=lambda family: family.reads_text and family.encoders == family.trainable_encoders,
            trains_text=True,
            loader=lambda family, _: "pipe.load_textual_inversion(file)" if len(family.encoders) == 1 else None,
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
