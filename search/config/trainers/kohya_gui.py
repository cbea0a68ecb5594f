"""The JSON that kohya_ss saves, which is sd-scripts' keys and some of its own."""

import re

from search.config.trainers import kohya_config
from search.config.trainers.command_line import flags_in
from search.config.trainers.job import TrainingJob
from search.config.trainers.settings import Settings, plain
from search.config.trainers.source_files import SourceFile

_RENAMED = {"optimizer": "optimizer_type", "max_resolution": "resolution", "lora_network_weights": "network_weights"}
# Its own workings, and the options of adapters that are named as not carried anyway.
_UNUSED = re.compile(
    r"model_list|main_process_port|num_(machines|processes)|gpu_ids|extra_accelerate\w*|lycoris_preset|factor|unit"
    r"|train_on_input|use_(cp|scalar|tucker)|decompose_both|constrain|rescaled|rank_dropout_scale|bypass_mode|conv_alphas?"
    r"|noise_offset_type|lr_warmup|additional_parameters|lora_type|multi_gpu|\w+_checkbox|conv_dim|dora_wd|split_qkv"
    r"|(single|double)_blocks_to_swap|sd3_(clip_l|t5xxl|text_encoder_batch_size)|train_(double|single)_block_indices"
)
_OF_TRANSFORMERS = ("t5xxl", "clip_g", "apply_t5_attn_mask", "t5xxl_max_token_length")


def recognises(source: SourceFile) -> bool:
    return source.has("LoRA_type", "max_resolution")


def read(source: SourceFile, others: list[SourceFile]) -> TrainingJob:
    origin = str(source.path)
    gui = Settings({key.lower(): value for key, value in source.values.items() if plain(value)}, origin)  # 0 is unset
    values = {_RENAMED.get(key, key): value for key, value in gui.values.items() if not _UNUSED.fullmatch(key)}
    kind = gui.text("lora_type", default="Standard" if "network_dim" in values else "")
    module = "lora_flux" if gui.flag("flux1_checkbox") else "lora_sd3" if gui.flag("sd3_checkbox") else "lora"
    is_plain = kind.lower() in ("standard", "flux1", "sd3", "")
    unused = ["multires_noise_iterations" if gui.text("noise_offset_type").lower() != "multires" else "noise_offset"]
    if module == "lora":
        unused += _OF_TRANSFORMERS
    values = {key: value for key, value in values.items() if key not in unused}
    arguments = [
        key for key in ("conv_dim", "dora_wd", "split_qkv") if gui.get(key) and (not is_plain or key == "split_qkv")
    ]
    indices = [key for key in gui.values if key.endswith("_block_indices") and gui.values[key] != "all"]
    values |= {
        "network_module": kind and module,
        "network_args": [f"{key}={gui.get(key)}" for key in arguments + indices],
        "network_train_unet_only": not gui.get("text_encoder_lr") and bool(gui.get("unet_lr")),
        "num_processes": gui.get("num_processes") if gui.flag("multi_gpu") else 1,
        "sdxl": gui.flag("sdxl") if "sdxl" in source.values else None,
        "cache_text_encoder_outputs": any(
            key.endswith("cache_text_encoder_outputs")
            and key.startswith({"lora": "sdxl", "lora_flux": "flux1", "lora_sd3": "sd3"}[module])
            for key in gui.values
        ),
    }
    values.setdefault("lr_warmup_steps", min(gui.number("lr_warmup", default=0), 99) / 100)
    if not gui.get("max_train_steps"):
        values.setdefault("max_train_epochs", gui.count("epoch"))
    values |= flags_in(gui.text("additional_parameters"), origin)
    job = kohya_config.from_settings(Settings(values, origin), source, others)
    job.trainer = "kohya_ss"
    if not is_plain and not kind.lower().endswith("locon"):
        job.notes.append(f"LoRA_type: a plain LoRA takes the place of {kind[:30]}.")
    return job
