"""LoRA files for the tiny SD pipeline, and a judge under which the largest of them wins."""

import sys

import torch
from safetensors.torch import save_file

LAYER = "lora_unet_up_blocks_0_attentions_0_transformer_blocks_0_attn2_to_v"
# It goes by how far each picture is from the base model's, which are the first that it sees.
JUDGE = """
import numpy as np

def rate(pictures, prompts, training_images, seen=[]):
    seen.append(np.array(pictures, float))
    return np.abs(seen[-1] - seen[0]).mean((1, 2, 3))
"""


def by_change(sweep_file, folder, monkeypatch, **sections):
    """A sweep file with that judge. Every heat draws the same seeds, for it to compare."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("trainable.evaluation.sample_judge.seed_of_a_heat", lambda judging, heat: judging.seed)
    name = f"judge_{abs(hash(folder))}"  # so that no test has another's module
    (folder / f"{name}.py").write_text(JUDGE)
    return sweep_file("sd", search={"objective": f"{name}:rate", "noise_levels": 1}, samples={"steps": 1}, **sections)


def write_lora(path, size, layer=LAYER, inputs=16):
    generator = torch.Generator().manual_seed(0)
    down, up = torch.randn(2, inputs, generator=generator), torch.randn(32, 2, generator=generator)
    tensors = {"lora_down.weight": down, "lora_up.weight": 0.2 * size * up, "alpha": torch.tensor(1.0)}
    save_file({f"{layer}.{name}": tensor for name, tensor in tensors.items()}, path)
    return path


def write_checkpoints(folder, count, **options):
    folder.mkdir()
    for number in range(1, count + 1):
        write_lora(folder / f"dog-{20 * number}.safetensors", number, **options)
    return folder
