"""Putting a recipe's values into the user's own job file for ai-toolkit."""

from pathlib import Path
from typing import Any

from search.trainers.ai_toolkit.architectures import guidance_offset
from search.trainers.ai_toolkit.writer import process_values
from search.trainers.editing import (
    ImportedRecipe,
    TrialOutput,
    apply_changes,
    changes_between,
    edited_document,
    name_for_the_new_run,
)
from search.trainers.job import TrainingJob
from search.trainers.settings import Settings
from trainable.config import Recipe


def edit_for_export(job: TrainingJob, recipe: Recipe, imported: ImportedRecipe, output: Path) -> dict[Path, str]:
    """Returns the edited job file, by its path."""

    def edit(document: Any) -> None:
        config = document["config"]
        _set_the_recipe(config["process"][0], job, recipe, imported.recipe)
        name = str(config.get("name", "lora"))
        config["name"] = name_for_the_new_run(job, "name", name) or name

    return {output: edited_document(imported.source.path, edit)}


def edit_for_a_trial(
    job: TrainingJob, recipe: Recipe, imported: ImportedRecipe, output: Path, trial: TrialOutput
) -> tuple[dict[Path, str], int]:
    """Returns the edited job file for a trial of `trainer.command`, and the steps between its checkpoints."""
    steps_apart = process_values(job, recipe)["train"]["steps"] // trial.checkpoints

    def edit(document: Any) -> None:
        document["config"]["name"] = "trial"
        process = document["config"]["process"][0]
        _set_the_recipe(process, job, recipe, imported.recipe)
        for section, changes in _changes_for_a_trial(job, trial, steps_apart).items():
            apply_changes(changes, process.setdefault(section, {}))
        process["sample"].setdefault("width", trial.resolution)
        process["sample"].setdefault("height", trial.resolution)
        apply_changes({"training_folder": str(trial.folder), "log_dir": None, "first_sample": None}, process)
        process["training_seed"] = recipe.seed
        if str(process.get("device")).startswith("cuda"):
            process["device"] = "cuda:0"  # the first of those that the trial can see

    return {output: edited_document(imported.source.path, edit)}, steps_apart


def _changes_for_a_trial(job: TrainingJob, trial: TrialOutput, steps_apart: int) -> dict[str, dict[str, Any]]:
    """Returns, for each section, the changes that have it save, draw and log as a sweep needs."""
    sampling = trial.sampling
    changes: dict[str, dict[str, Any]] = {
        "save": {
            "save_every": steps_apart,
            "max_step_saves_to_keep": trial.checkpoints,
            "push_to_hub": False,
            "hf_token": None,  # since it copies its job file into its output
        },
        "train": {"disable_sampling": False, "skip_first_sample": False, "start_step": None},
        "logging": {"use_ui_logger": True, "log_every": 1, "use_wandb": False},
        "sample": {
            "sample_every": steps_apart,
            "sample_start_step": None,
            "samples": [{"prompt": text, "seed": seed} for text, seed in trial.prompts],
            "prompts": None,
            "sample_steps": sampling.steps,
            "neg": sampling.negative_prompt or "",
        },
    }
    if sampling.guidance_scale is not None:
        changes["sample"]["guidance_scale"] = sampling.guidance_scale + guidance_offset(job.family)
    if job.family.frames_a_second:
        changes["network"] = {"split_multistage_loras": False}  # or two experts would be saved as two files
    return changes


def _set_the_recipe(process: Any, job: TrainingJob, recipe: Recipe, imported_recipe: Recipe) -> None:
    """Changes the values in which the recipe differs from the imported one, and those that would overrule them."""
    before, after = process_values(job, imported_recipe), process_values(job, recipe)
    changes = {section: changes_between(before[section], after[section]) for section in ("model", "network", "train")}

    train = process.setdefault("train", {})
    accumulation = _fit_the_accumulation(train, recipe.batch_size)
    changes["train"]["batch_size"] = recipe.batch_size // accumulation
    changes["train"]["steps"] = after["train"]["steps"]
    users_schedule_options = train.get("lr_scheduler_params")
    changes["train"]["lr_scheduler_params"] = after["train"].get("lr_scheduler_params", users_schedule_options)

    # Each of these would overrule the usual key.
    if "unet_lr" in train:
        changes["train"]["unet_lr"] = recipe.learning_rate
    if "text_encoder_lr" in train:
        changes["train"]["text_encoder_lr"] = recipe.text_encoder_lr or recipe.learning_rate
    if "rank" in process["network"]:
        changes["network"]["rank"] = recipe.lora_rank
    apply_changes(changes, process)

    if recipe.caption_dropout != imported_recipe.caption_dropout:
        for dataset in process.get("datasets", []):
            dataset["caption_dropout_rate"] = recipe.caption_dropout


def _fit_the_accumulation(train: Any, batch_size: int) -> int:
    """Keeps the user's accumulation if the batch divides by it, and otherwise turns it off. Returns what it then is."""
    settings = Settings(train, origin="")
    accumulation = settings.count("gradient_accumulation") * settings.count("gradient_accumulation_steps")
    by_the_older_key = train.pop("gradient_accumulation_steps", 1)  # under which `steps` means another thing
    if by_the_older_key != 1:
        train["gradient_accumulation"] = accumulation
    if batch_size % accumulation:
        train["gradient_accumulation"] = 1
        return 1
    return accumulation
