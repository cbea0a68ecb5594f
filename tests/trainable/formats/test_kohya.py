"""kohya's layout."""

import diffusers
import numpy as np
import torch

from trainable.formats.kohya import lora_to_kohya
from trainable.registry.families import FAMILIES


def test_kohya_fuses_the_single_blocks_of_flux():
    """diffusers' reader takes these only at the real model's width, so the tensors are made by hand."""
    random, block = np.random.default_rng(0), "transformer.single_transformer_blocks.3.attn"
    shapes = {"lora_A": (2, 3072), "lora_B": (3072, 2)}
    ours = {
        f"{block}.{layer}.{half}.weight": random.random(shape, np.float32)
        for layer in ("to_q", "to_k", "to_v")
        for half, shape in shapes.items()
    }
    back = diffusers.FluxPipeline.lora_state_dict(
        {name: torch.tensor(array) for name, array in lora_to_kohya(ours, FAMILIES["flux"]).items()}
    )
    assert all(np.array_equal(back.pop(name), array) for name, array in ours.items())
    assert not any(tensor.any() for tensor in back.values())
