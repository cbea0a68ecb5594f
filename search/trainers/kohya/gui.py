"""The JSON that kohya_ss saves. It has sd-scripts' keys and some of its own, and in it "" and 0 mean unset."""

from collections.abc import Mapping
from typing import Any

from search.sweep_file.prompt_files import prompt_lines
from search.trainers.command_line import flags_in
from search.trainers.job import TrainerName, TrainingJob
from search.trainers.kohya.reader import read_settings
from search.trainers.settings import Settings, parse_pairs, typed_value
from search.trainers.source_files import SourceFile
from search.trainers.translation.adapter import set_lokr
from search.trainers.translation.refusals import trains_no_denoiser
from search.trainers.translation.samples import set_samples
from search.trainers.vocabulary import KOHYA_SS_OWN

# Its names for some of sd-scripts' keys.
_SD_SCRIPTS_NAMES = {
    "optimizer": "optimizer_type",
    "max_resolution": "resolution",
    "lora_network_weights": "network_weights",
}
_PLAIN_LORA_TYPES = ("standard", "flux1", "sd3", "")
# It saves every field of its form, and passes these on only for LyCORIS, and only for SD3 and Flux.
_LYCORIS_ARGUMENTS = ("conv_dim", "conv_alpha", "dora_wd")
_TRANSFORMER_KEYS = ("t5xxl", "clip_g", "apply_t5_attn_mask", "t5xxl_max_token_length")
# For each network module, what the names of its tab's fields start with.
_FIELD_PREFIXES = {"lora": "sdxl", "lora_flux": "flux1", "lora_sd3": "sd3"}


def recognises(source: SourceFile) -> bool:
    return source.has("LoRA_type", "max_resolution")


def read(source: SourceFile, others: list[SourceFile]) -> TrainingJob:
    """Turns its keys into those that kohya_ss would hand to sd-scripts, and reads those."""
    filled_in = {key.lower(): value for key, value in source.values.items() if typed_value(value)}
    form = Settings(filled_in, str(source.path))
    if form.get("text_encoder_lr") and not form.get("unet_lr"):
        raise trains_no_denoiser(form.origin, "unet_lr of 0")
    lora_type = form.text("lora_type", default="Standard" if "network_dim" in form.values else "")
    is_plain_lora = lora_type.lower() in _PLAIN_LORA_TYPES
    module = _network_module(form)

    values = _passed_on(form, module)
    values |= {
        "network_module": module if lora_type else None,  # its other tabs train no LoRA
        "network_args": _network_arguments(form, is_plain_lora),
        "network_train_unet_only": bool(form.get("unet_lr")) and not form.get("text_encoder_lr"),
        "num_processes": form.get("num_processes") if form.flag("multi_gpu") else 1,
        "sdxl": form.flag("sdxl") if "sdxl" in source.values else None,
        "cache_text_encoder_outputs": f"{_FIELD_PREFIXES[module]}_cache_text_encoder_outputs" in form.values,
    }
    warmup_percent = min(form.number("lr_warmup", default=0), 99)
    values.setdefault("lr_warmup_steps", warmup_percent / 100)
    # It turns `epoch` into steps by counting images, which it can do only for a plain folder.
    if not form.get("max_train_steps") and not form.get("dataset_config"):
        values.setdefault("max_train_epochs", form.count("epoch"))
    if source.values.get("lr_scheduler_num_cycles") == "":
        values["lr_scheduler_num_cycles"] = form.count("epoch")
    values |= flags_in(form.text("additional_parameters"), form.origin)

    job = read_settings(Settings(values, form.origin), source, others)
    job.trainer = TrainerName.KOHYA_SS
    set_samples(job, prompt_lines(form.text("sample_prompts")))
    if lora_type.lower().endswith("lokr"):
        set_lokr(job, form.number("factor"), form.flag("full_matrix"))
    elif not is_plain_lora and not lora_type.lower().endswith("locon"):
        job.note_a_stand_in(f"LoRA_type: a plain LoRA takes the place of {lora_type[:30]}.")
    return job


def _network_module(form: Settings) -> str:
    if form.flag("flux1_checkbox"):
        return "lora_flux"
    return "lora_sd3" if form.flag("sd3_checkbox") else "lora"


def _passed_on(form: Settings, module: str) -> dict[str, Any]:
    """Returns the values that go to sd-scripts as they are, under its names."""
    held_back = KOHYA_SS_OWN.split()
    if form.choice("noise_offset_type") == "multires":
        held_back.append("noise_offset")
    else:
        held_back.append("multires_noise_iterations")
    if module == "lora":
        held_back += _TRANSFORMER_KEYS
    return {_SD_SCRIPTS_NAMES.get(key, key): value for key, value in form.values.items() if key not in held_back}


def _network_arguments(form: Settings, is_plain_lora: bool) -> list[str]:
    keys = ["split_qkv"] if is_plain_lora else [*_LYCORIS_ARGUMENTS, "split_qkv"]
    keys += [key for key, value in form.values.items() if key.endswith("_block_indices") and value != "all"]
    return [f"{key}={form.get(key)}" for key in keys if form.get(key)]


def as_gui_changes(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Turns changes to sd-scripts' keys into changes to kohya_ss's JSON."""
    gui_names = {name: gui_name for gui_name, name in _SD_SCRIPTS_NAMES.items()}
    gui_changes = {}
    for key, value in changes.items():
        if not key.startswith("use_"):  # it has no fields for the older optimizer flags
            gui_changes[gui_names.get(key, key)] = value or 0

    if "optimizer_args" in changes:
        pairs = changes["optimizer_args"] or []
        gui_changes["optimizer_args"] = " ".join(pair.replace(" ", "") for pair in pairs)
    if "lr_warmup_steps" in changes:
        gui_changes["lr_warmup"] = 0
    if gui_changes.pop("network_train_unet_only", None):
        gui_changes["text_encoder_lr"] = 0
    for key, value in parse_pairs(gui_changes.pop("network_args", None)).items():
        if key in _LYCORIS_ARGUMENTS:
            gui_changes[key] = typed_value(value)
    return gui_changes
