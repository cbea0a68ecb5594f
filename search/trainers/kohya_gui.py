"""The JSON that kohya_ss saves, which is sd-scripts' keys and some of its own."""

from collections.abc import Mapping
from typing import Any

from search.sweep_file.prompt_files import prompt_lines
from search.trainers import kohya_config
from search.trainers.command_line import flags_in
from search.trainers.job import TrainingJob, trains_no_denoiser
from search.trainers.settings import Settings, plain
from search.trainers.source_files import SourceFile
from search.trainers.vocabulary import KOHYA_SS_OWN

_RENAMED = {"optimizer": "optimizer_type", "max_resolution": "resolution", "lora_network_weights": "network_weights"}
_OF_LYCORIS = ("conv_dim", "conv_alpha", "dora_wd")
_OF_TRANSFORMERS = ("t5xxl", "clip_g", "apply_t5_attn_mask", "t5xxl_max_token_length")


def recognises(source: SourceFile) -> bool:
    return source.has("LoRA_type", "max_resolution")


def read(source: SourceFile, others: list[SourceFile]) -> TrainingJob:
    origin = str(source.path)
    gui = Settings({key.lower(): value for key, value in source.values.items() if plain(value)}, origin)  # 0 is unset
    if gui.get("text_encoder_lr") and not gui.get("unet_lr"):
        raise trains_no_denoiser(origin, "unet_lr of 0")
    values = {_RENAMED.get(key, key): value for key, value in gui.values.items() if key not in KOHYA_SS_OWN.split()}
    kind = gui.text("lora_type", default="Standard" if "network_dim" in values else "")
    module = "lora_flux" if gui.flag("flux1_checkbox") else "lora_sd3" if gui.flag("sd3_checkbox") else "lora"
    is_plain = kind.lower() in ("standard", "flux1", "sd3", "")
    unused = ["multires_noise_iterations" if gui.text("noise_offset_type").lower() != "multires" else "noise_offset"]
    if module == "lora":
        unused += _OF_TRANSFORMERS
    values = {key: value for key, value in values.items() if key not in unused}
    arguments = [key for key in (*_OF_LYCORIS, "split_qkv") if gui.get(key) and (not is_plain or key == "split_qkv")]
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
    if not gui.get("max_train_steps") and not gui.get("dataset_config"):  # it counts the steps only of a plain folder
        values.setdefault("max_train_epochs", gui.count("epoch"))
    if source.values.get("lr_scheduler_num_cycles") == "":
        values["lr_scheduler_num_cycles"] = gui.count("epoch")
    values |= flags_in(gui.text("additional_parameters"), origin)
    job = kohya_config.from_settings(Settings(values, origin), source, others)
    job.trainer = "kohya_ss"
    job.set_samples(prompt_lines(gui.text("sample_prompts")))
    if kind.lower().endswith("lokr"):
        job.make_it_a_lokr(gui.number("factor"), gui.flag("full_matrix"))
    elif not is_plain and not kind.lower().endswith("locon"):
        job.note_a_stand_in(f"LoRA_type: a plain LoRA takes the place of {kind[:30]}.")
    return job


def in_its_keys(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Changes to sd-scripts' keys, as changes to its JSON, in which 0 is unset."""
    own_names = {theirs: own for own, theirs in _RENAMED.items()}
    own = {own_names.get(key, key): value or 0 for key, value in changes.items() if not key.startswith("use_")}
    if "optimizer_args" in changes:
        own["optimizer_args"] = " ".join(pair.replace(" ", "") for pair in changes["optimizer_args"] or [])
    if "lr_warmup_steps" in changes:
        own["lr_warmup"] = 0
    if own.pop("network_train_unet_only", None):
        own["text_encoder_lr"] = 0
    arguments = Settings({"network_args": own.pop("network_args", None)}, "").pairs("network_args")
    return own | {key: plain(value) for key, value in arguments.values.items() if key in _OF_LYCORIS}
