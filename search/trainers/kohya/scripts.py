"""The training scripts of sd-scripts and musubi-tuner, and the families that they train."""

from typing import NamedTuple

from trainable.registry.families import Family


class KohyaScript(NamedTuple):
    """The script that trains one family."""

    name: str
    network_module: str  # without "networks."
    other_files: tuple[str, ...]  # the keys of the model's files that it needs beside the denoiser's


class WanTask(NamedTuple):
    """What one value of musubi-tuner's `task` trains."""

    family: str
    model: str


_VAE_AND_ENCODER = ("vae", "text_encoder")
_FLUX_2 = KohyaScript("flux_2_train_network", "lora_flux_2", _VAE_AND_ENCODER)
_QWEN_IMAGE = KohyaScript("qwen_image_train_network", "lora_qwen_image", _VAE_AND_ENCODER)

# Both are by family. Of the families that share a network module, the plainest comes first.
SD_SCRIPTS = {
    "sd": KohyaScript("train_network", "lora", ()),
    "sdxl": KohyaScript("sdxl_train_network", "lora", ()),
    "sd3": KohyaScript("sd3_train_network", "lora_sd3", ("clip_l", "clip_g", "t5xxl")),
    "flux": KohyaScript("flux_train_network", "lora_flux", ("clip_l", "t5xxl", "ae")),
}
MUSUBI_SCRIPTS = {
    "kontext": KohyaScript("flux_kontext_train_network", "lora_flux", ("vae", "text_encoder1", "text_encoder2")),
    "flux2": _FLUX_2,
    "flux2_klein": _FLUX_2,
    "z_image": KohyaScript("zimage_train_network", "lora_zimage", _VAE_AND_ENCODER),
    "qwen_image": _QWEN_IMAGE,
    "qwen_edit": _QWEN_IMAGE,
    "qwen_edit_plus": _QWEN_IMAGE,
    "krea2": KohyaScript("krea2_train_network", "lora_krea2", _VAE_AND_ENCODER),
}
SCRIPTS = SD_SCRIPTS | MUSUBI_SCRIPTS

# musubi-tuner's `model_version`, which tells apart the families that share a script.
MODEL_VERSIONS = {"flux2_klein": "klein-base-4b", "qwen_edit": "edit", "qwen_edit_plus": "edit-2511"}

WAN_SCRIPT = "wan_train_network"
WAN_MODULE = "lora_wan"
WAN_TASKS = {
    "t2v-14b": WanTask("wan", "Wan-AI/Wan2.1-T2V-14B-Diffusers"),
    "t2i-14b": WanTask("wan", "Wan-AI/Wan2.1-T2V-14B-Diffusers"),
    "t2v-1.3b": WanTask("wan", "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"),
    "t2v-a14b": WanTask("wan", "Wan-AI/Wan2.2-T2V-A14B-Diffusers"),
    "i2v-14b": WanTask("wan_i2v", "Wan-AI/Wan2.1-I2V-14B-480P-Diffusers"),
    "i2v-a14b": WanTask("wan_i2v", "Wan-AI/Wan2.2-I2V-A14B-Diffusers"),
}


def script_file(family: Family) -> str:
    """Returns the name of the script that trains a family, or a pattern of it for a family that diffsweep lacks."""
    if family.name in SCRIPTS:
        return f"{SCRIPTS[family.name].name}.py"
    return f"{WAN_SCRIPT}.py" if family.frames_a_second else "MODEL_train_network.py"
