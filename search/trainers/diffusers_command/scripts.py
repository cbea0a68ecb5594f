"""diffusers' example scripts for a LoRA, and how they differ."""

from typing import Any, NamedTuple

from search.trainers.translation.adapter import Targets
from trainable.registry.families import FAMILIES


class ExampleScript(NamedTuple):
    """One of those scripts."""

    family: str
    defaults: dict[str, Any]  # of its flags, where they differ from the usual ones, which the reader has
    layers: Targets = None  # that it adapts by default, unless those are our default too


_ATTENTION = ["to_q", "to_k", "to_v", "to_out.0"]
_KONTEXT_LAYERS = [*FAMILIES["flux"].lora_targets, "proj_mlp"]
_FLUX2_LAYERS = r".*\.(to_[qkv]|to_out\.0|to_qkv_mlp_proj)|single_transformer_blocks\.\d+\.attn\.to_out"
_KREA2_LAYERS = """
    to_q to_k to_v to_out.0 img_in final_layer.linear to_gate ff.up ff.down text_fusion.projector txt_in.linear_1
    txt_in.linear_2 time_embed.linear_1 time_embed.linear_2 time_mod_proj
""".split()
_TEXT_TO_IMAGE_DEFAULTS = {"train_batch_size": 16, "num_train_epochs": 100, "adam_weight_decay": 0.01}
_SD3_DEFAULTS = {"weighting_scheme": "logit_normal", "precondition_outputs": 1, "text_encoder_lr": 5e-6}
_FLUX_DEFAULTS = {"lora_alpha": 4, "text_encoder_lr": 5e-6}

# Of two scripts for one family, the later is the one that is written.
SCRIPTS = {
    "train_text_to_image_lora": ExampleScript("sd", _TEXT_TO_IMAGE_DEFAULTS),
    "train_text_to_image_lora_sdxl": ExampleScript("sdxl", _TEXT_TO_IMAGE_DEFAULTS | {"resolution": 1024}),
    "train_dreambooth_lora": ExampleScript("sd", {"learning_rate": 5e-4, "adam_weight_decay": 0.01}),
    "train_dreambooth_lora_sdxl": ExampleScript("sdxl", {"resolution": 1024, "text_encoder_lr": 5e-6}),
    "train_dreambooth_lora_sd3": ExampleScript("sd3", _SD3_DEFAULTS),
    "train_dreambooth_lora_flux": ExampleScript("flux", _FLUX_DEFAULTS),
    "train_dreambooth_lora_flux_kontext": ExampleScript("kontext", _FLUX_DEFAULTS, _KONTEXT_LAYERS),
    "train_dreambooth_lora_flux2": ExampleScript("flux2", {"lora_alpha": 4}, _FLUX2_LAYERS),
    "train_dreambooth_lora_flux2_klein": ExampleScript("flux2_klein", {"lora_alpha": 4}, _FLUX2_LAYERS),
    "train_dreambooth_lora_z_image": ExampleScript("z_image", {"lora_alpha": 4}, _ATTENTION),
    "train_dreambooth_lora_qwen_image": ExampleScript("qwen_image", {"lora_alpha": 4}, _ATTENTION),
    "train_dreambooth_lora_krea2": ExampleScript(
        "krea2", {"lora_alpha": 32, "rank": 32, "learning_rate": 3e-4}, _KREA2_LAYERS
    ),
}
SCRIPT_OF_FAMILY = {script.family: name for name, script in SCRIPTS.items()}
