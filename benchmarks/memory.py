"""The peak of each phase at full size, beside what `check` says. Nothing is downloaded.

python -m tests.support.pretend_card benchmarks.memory [CASE...]      simulated, with tensors that have no values
python -m benchmarks.memory [CASE...]                                 on a real card, with random weights
"""

import gc
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import torch
import torch.fx.experimental._config

from benchmarks import random_models
from tests.support import tiny, tiny_video
from tests.support.plans import forget_accelerator, plan_of, write_sweep
from trainable.evaluation.drift import unrelated_probe
from trainable.messages import Sampling
from trainable.models import loading
from trainable.models.families import family_code
from trainable.models.layers import hollow_denoiser, hollow_part
from trainable.models.model import Model
from trainable.registry.families import FAMILIES
from trainable.training.memory_estimate import Footprint
from trainable.training.step import step_alone
from trainable.training.warm_model import WarmModel

USUAL = {"lora_rank": 16, "batch_size": 1, "mixed_precision": "bf16", "gradient_checkpointing": True}
CASES = {  # the family, changes to the usual recipe, and the target in GiB
    "sdxl": ("sdxl", {}, 8),
    "sd3": ("sd3", {}, 10),
    "flux-fp8": ("flux", {"quantize": "fp8"}, 22),
    "flux-nf4": ("flux", {"quantize": "nf4"}, 14),
    "flux": ("flux", {}, None),
    "sdxl-fast": ("sdxl", {"gradient_checkpointing": False}, None),
    "sd3-fast": ("sd3", {"gradient_checkpointing": False}, None),
    # The estimate wasn't fitted on these.
    "sd": ("sd", {"mixed_precision": "fp16", "lora_targets": "all", "gradient_checkpointing": False}, None),
    "sdxl-wide": ("sdxl", {"lora_rank": 64, "lora_targets": "all", "train_text_encoder": True}, None),
    "sdxl-full": ("sdxl", {"method": "full", "lora_rank": 4}, None),
    "flux-int8-fast": ("flux", {"quantize": "int8", "gradient_checkpointing": False}, None),
    "flux2_klein": ("flux2_klein", {}, 14),
    "flux3_klein-nf4": ("flux3_klein", {"quantize": "nf4"}, 7),
    "z_image": ("z_image", {}, 14),
    "z_image-fp8": ("z_image", {"quantize": "fp8"}, 14),
    "qwen_image-nf4": ("qwen_image", {"quantize": "nf4"}, 22),
    "krea2-fp8": ("krea2", {"quantize": "fp8"}, None),
    "flux2-nf4": ("flux2", {"quantize": "nf4"}, None),
    "kontext-fp8": ("kontext", {"quantize": "fp8"}, None),
    "qwen_edit-nf4": ("qwen_edit", {"quantize": "nf4"}, None),
    "qwen_edit_plus-nf4": ("qwen_edit_plus", {"quantize": "nf4"}, None),
    "flux-offloaded": ("flux", {"quantize": "nf4", "offload_blocks": 30}, 7),  # CUDA takes the rest of the card
    "qwen_image-offloaded": ("qwen_image", {"quantize": "nf4", "offload_blocks": 35}, 11),
    "flux2-offloaded": ("flux2", {"quantize": "nf4", "offload_blocks": 6}, 23),
    "wan-fp8": ("wan", {"quantize": "fp8"}, 23),  # at 480p and 33 frames
    "wan-nf4": ("wan", {"quantize": "nf4"}, 23),
    # With no values, the simulation sends an example through both experts, and so counts its activations twice.
    "wan_experts-nf4": ("wan_experts", {"quantize": "nf4", "offload_blocks": 10}, 23),
    "wan_i2v-nf4": ("wan_i2v", {"quantize": "nf4", "offload_blocks": 10}, 23),
    "sdxl-dora": ("sdxl", {"lora_variant": "dora"}, None),
}
SIMULATED = sys.modules.get("tests.support.pretend_card.card")


def peak_since_last_asked():
    if SIMULATED:
        peak, SIMULATED.memory.peak = SIMULATED.memory.peak, SIMULATED.memory.used
    else:
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
    return peak / 2**30


def made_up_part(source, name, dtype, notes, load=loading.load_part):
    if name in ("scheduler", "processor") or name.startswith("tokenizer"):
        return load(source, name, dtype, notes)
    part = hollow_part(source, name)
    if SIMULATED:
        return torch.nn.Module.to(part, "meta", dtype)
    weights = {
        key: (0.02 * torch.randn(each.shape, device="cuda")).to("cpu", dtype) for key, each in part.named_parameters()
    }
    part.load_state_dict(weights, strict=False, assign=True)
    if hasattr(part, "tie_weights"):
        part.tie_weights()
    peak_since_last_asked()
    return torch.nn.Module.to(part, dtype)


def measure(root, family, train):
    """Two steps, a validation, a sample while the optimizer is there, and the drift's pictures."""
    model = random_models.save_hollow(family, root / family)
    data = {"resolution": 512 if family == "sd" else 1024, "validation": 1}
    sections = {"train": USUAL | {"learning_rate": 1e-6} | train, "data": data, "search": {"noise_levels": 1}}
    if family.startswith("wan"):
        data |= {"resolution": 640, "frames": 33}
        tiny_video.clips(root / "images", 2, frames=33)
    else:
        for seed, side in enumerate(["source", "target"] if FAMILIES[family].edits else [""]):
            tiny.pictures(root / "images" / side, 2, seed=seed)
    plan = plan_of(write_sweep(root / "sweep.yaml", model, root / "images", **sections))
    recipe, peaks, phases, enter = plan.recipe_with({}), defaultdict(float), ["loading"], Model.enter

    def entering(model, phase):
        peaks[phases[-1]] = max(peaks[phases[-1]], peak_since_last_asked())
        enter(model, phase)
        peaks["loading"] = max(peaks["loading"], peak_since_last_asked())
        phases.append(phase)

    forget_accelerator()
    gc.collect()
    peak_since_last_asked()
    with ExitStack() as patches:
        patches.enter_context(patch("trainable.models.model.load_part", made_up_part))
        patches.enter_context(patch("trainable.models.model.is_streamed", return_value=False))  # it has no files
        patches.enter_context(patch.object(Model, "enter", entering))
        patches.enter_context(patch("trainable.evaluation.drift._UNRELATED_PROMPTS", ("a",)))
        patches.enter_context(patch("trainable.evaluation.drift._UNRELATED_EDITS", ("a",)))
        if SIMULATED and family.startswith(
            ("qwen", "flux3")
        ):  # its encoder is loaded, and can't run on tokens with no values
            code = family_code(plan.model.family)
            text = code.blank_inputs(hollow_denoiser(plan.model).config, 2)["text"].zero_().bfloat16()
            patches.enter_context(patch.object(code, "encode_prompts", lambda *_: {"text": text}))
        warm = WarmModel(plan.setup, use_gpu=True)
        unrelated_probe(warm.cache, plan.dataset, [0.5], steps=1, seed=0)
        with warm.training(recipe) as (_, trainer):
            for start in range(2):
                step_alone(trainer, range(start, start + 1))
            warm.cache.draw(
                [""], [0], data["resolution"], Sampling(1, frames=plan.dataset.frames), plan.dataset.validation
            )
            warm.model.enter("training")
    footprint = Footprint(plan.model, data["resolution"], frames=plan.dataset.frames)
    said = max(footprint.phases(recipe, judges_pictures=True).values()) / 2**30
    return peaks, said


def main(names):
    print("Simulated." if SIMULATED else torch.cuda.get_device_name())
    if SIMULATED:
        SIMULATED.memory.has_values = False
        torch.fx.experimental._config.meta_nonzero_assume_all_nonzero = True  # so a caption has its greatest length
    for name in names or CASES:
        family, train, target = CASES[name]
        with tempfile.TemporaryDirectory() as scratch:
            peaks, said = measure(Path(scratch), family, train)
        worst, phases = (
            max(peaks.values()),
            ", ".join(f"{phase} {peak:.1f}" for phase, peak in peaks.items() if phase != "loading"),
        )
        print(
            f"{name}: {worst:.1f} GiB (target {target}); check says {said:.1f}, {said / worst - 1:+.0%}; {phases}",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
