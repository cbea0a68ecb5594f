"""The named sets of LoRA targets."""

import pytest

from trainable.config import TARGET_SETS, Recipe
from trainable.formats.kohya import unknown_to_kohyas_scripts
from trainable.models.layers import hollow_denoiser, lora_targets, targeted
from trainable.models.source import read_model


@pytest.mark.parametrize("family", ["sd", "sdxl", "sd3", "flux"])
def test_each_set_holds_the_one_before(model, family):
    source = read_model(str(model(family)))
    denoiser = hollow_denoiser(source)
    attention, with_ff, linear, blocks, everything = (
        set(lora_targets(denoiser, source.family, Recipe(lora_targets=name.upper()))) for name in TARGET_SETS
    )
    assert attention < with_ff < linear <= everything and (linear < everything) == (family in ("sd", "sdxl"))
    assert with_ff < blocks <= everything and everything - blocks == set(
        unknown_to_kohyas_scripts(f"unet.{name}.lora_A.weight" for name in everything)
    )
    assert all(".ff" in name or "single" in name for name in with_ff - attention)
    assert attention == targeted(denoiser, source.family.lora_targets).keys() or family == "flux"
