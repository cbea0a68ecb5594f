"""Telling which trainer, family and model a file of kohya's keys is for, since it never says so outright."""

import re
from pathlib import PureWindowsPath

from search.trainers.job import TrainerName, TrainingJob
from search.trainers.kohya.scripts import MUSUBI_SCRIPTS, SD_SCRIPTS, WAN_MODULE, WAN_SCRIPT, WAN_TASKS
from search.trainers.settings import Settings
from search.trainers.source_files import SourceFile
from search.trainers.translation.model import family_named, set_model, set_stock_model
from search.trainers.translation.refusals import not_a_lora
from trainable.registry.families import OTHER

_MODULES_OF_ONE_FAMILY = ("lora_flux", "lora_sd3", "lora_lumina", "lora_anima", "lora_hunyuan")
_SIGN_OF_SDXL = re.compile(r"xl|pony|illustrious|noob|animagine", re.IGNORECASE)
_SIGN_OF_SD = re.compile(r"\btrain_network|(sd|v)[-_]?(1[-_.]?[45]|2[-_.]1)", re.IGNORECASE)


def new_job(settings: Settings, source: SourceFile) -> TrainingJob:
    """Returns a job that has only its trainer, its family and its model."""
    is_musubi = bool(settings.get("dit")) or "musubi" in source.first_line
    module = settings.choice("network_module").removeprefix("networks.")
    if source.script == WAN_SCRIPT or module.endswith(WAN_MODULE):
        return _wan_job(settings)
    if not module and not settings.get("network_dim"):
        raise not_a_lora(settings.origin, "it has no network_module")

    settings.mark_as_read("model_version", "sdxl")  # which only some families need
    if is_musubi:
        job = TrainingJob(TrainerName.MUSUBI, family_named(_musubi_family(settings, source, module)))
    else:
        job = TrainingJob(TrainerName.SD_SCRIPTS, family_named(_sd_scripts_family(settings, source, module)))
    set_model(job, settings.path("pretrained_model_name_or_path", "dit"), is_single_file=is_musubi)
    return job


def _wan_job(settings: Settings) -> TrainingJob:
    task = WAN_TASKS.get(settings.choice("task", default="t2v-14b"))
    if task is None:
        job = TrainingJob(TrainerName.MUSUBI, OTHER)
        set_model(job, settings.path("dit"))
        return job
    job = TrainingJob(TrainerName.MUSUBI, family_named(task.family))
    set_stock_model(job, task.model)
    settings.mark_as_read("dit", "dit_high_noise", "t5", "clip", "timestep_boundary")  # which that model has in it
    return job


def _sd_scripts_family(settings: Settings, source: SourceFile, module: str) -> str | None:
    if not module.startswith(_MODULES_OF_ONE_FAMILY):  # such as LyCORIS's, so go by the text encoders
        if settings.get("clip_g"):
            module = "lora_sd3"
        elif settings.get("t5xxl"):
            module = "lora_flux"
        else:
            module = "lora"
    for script in SD_SCRIPTS.values():
        if script.name == source.script:
            module = script.network_module

    if module == "lora":
        return "sdxl" if settings.flag("sdxl", default=_looks_like_sdxl(settings, source)) else "sd"
    return next((family for family, script in SD_SCRIPTS.items() if script.network_module == module), None)


def _looks_like_sdxl(settings: Settings, source: SourceFile) -> bool:
    """Guesses from the surest sign, since SD and SDXL share all their keys. `check` reads the truth from the model."""
    model_name = PureWindowsPath(settings.path("pretrained_model_name_or_path")).name
    for clue in (source.script, source.first_line, model_name):
        if _SIGN_OF_SDXL.search(clue):
            return True
        if _SIGN_OF_SD.search(clue):
            return False
    return str(settings.get("resolution")).lstrip("[ ").startswith("1024")


def _musubi_family(settings: Settings, source: SourceFile, module: str) -> str | None:
    for script in MUSUBI_SCRIPTS.values():
        if script.name == source.script:
            module = script.network_module
    families = [family for family, script in MUSUBI_SCRIPTS.items() if script.network_module == module]
    by_version = _family_of_the_version(settings)
    if by_version in families:
        return by_version
    return families[0] if families else None


def _family_of_the_version(settings: Settings) -> str | None:
    version = settings.choice("model_version")
    if not version:  # older releases have flags instead
        if settings.flag("edit_plus"):
            return "qwen_edit_plus"
        return "qwen_edit" if settings.flag("edit") else None
    if version.startswith("klein"):
        return "flux2_klein"
    if version.startswith("edit-"):
        return "qwen_edit_plus"
    return "qwen_edit" if version == "edit" else None
