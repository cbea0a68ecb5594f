"""ai-toolkit's names for the families, and what both its reader and its writer must know of them."""

from trainable.registry.families import Family

# Of several names for one family, the last is the one that is written.
FAMILY_OF_ARCHITECTURE = {
    "sd2": "sd",
    "sd15": "sd",
    "sd1": "sd",
    "sdxl": "sdxl",
    "sd3": "sd3",
    "flux": "flux",
    "flux_kontext": "kontext",
    "flux2": "flux2",
    "flux2_klein_9b": "flux2_klein",
    "flux2_klein_4b": "flux2_klein",
    "zimage": "z_image",
    "qwen_image": "qwen_image",
    "qwen_image_edit": "qwen_edit",
    "qwen_image_edit_plus": "qwen_edit_plus",
    "krea2": "krea2",
    "anima": "anima",
    "wan21": "wan",
    "wan22_14b": "wan",
    "wan22_5b": "wan",
    "wan21_i2v": "wan_i2v",
    "wan22_14b_i2v": "wan_i2v",
}
ARCHITECTURE_OF_FAMILY = {family: architecture for architecture, family in FAMILY_OF_ARCHITECTURE.items()}

ATTENTION_LAYERS = [".attn", ".attention."]  # as its `only_if_contains` names them

_UNGUIDED_AT_0 = ("z_image", "krea2", "krea2_edit")


def guidance_offset(family: Family) -> int:
    """Returns how much higher ai-toolkit's guidance scale is than ours.

    There, every model is unguided at 1. In diffusers, a few are unguided at 0.
    """
    return 1 if family.name in _UNGUIDED_AT_0 else 0
