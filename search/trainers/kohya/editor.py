"""Putting a recipe's values into the user's own files for sd-scripts, musubi-tuner or kohya_ss."""

import math
from pathlib import Path
from typing import Any

from search.trainers.editing import (
    ImportedRecipe,
    TrialOutput,
    apply_changes,
    changes_between,
    edited_command,
    edited_document,
    edited_toml_keys,
    name_for_the_new_run,
)
from search.trainers.job import TrainingJob
from search.trainers.kohya import gui
from search.trainers.kohya.writer import training_values
from search.trainers.settings import Settings, parse_pairs
from trainable.config import Recipe

# In a trial these would save at other steps, delete a checkpoint, go on from another run, or publish every trial.
_NOT_IN_A_TRIAL = """
    save_every_n_epochs save_n_epoch_ratio sample_every_n_epochs save_last_n_epochs save_last_n_steps save_state
    save_state_on_train_end resume initial_step initial_epoch huggingface_repo_id save_state_to_huggingface
""".split()


def edit_for_export(job: TrainingJob, recipe: Recipe, imported: ImportedRecipe, output: Path) -> dict[Path, str]:
    """Returns the edited training file, and copies of the dataset and config files that it names, by their paths."""
    return _edited_files(_changes(job, recipe, imported), recipe, imported, output)


def edit_for_a_trial(
    job: TrainingJob, recipe: Recipe, imported: ImportedRecipe, output: Path, trial: TrialOutput
) -> tuple[dict[Path, str], int]:
    """Returns the edited files for a trial of `trainer.command`, and the steps between its checkpoints."""
    changes = _changes(job, recipe, imported)
    steps_apart = math.ceil(changes["max_train_steps"] / trial.checkpoints)
    changes |= dict.fromkeys(_NOT_IN_A_TRIAL, None)
    changes |= {
        "output_dir": str(trial.folder),
        "output_name": "trial",
        "max_train_steps": steps_apart * trial.checkpoints,
        "save_every_n_steps": steps_apart,
        "sample_every_n_steps": steps_apart,
        "sample_at_first": True,
        "sample_prompts": str(trial.prompts_file),
        "logging_dir": str(trial.folder / "logs"),
        "log_with": "tensorboard",
    }
    if imported.settings.values.get("save_model_as"):  # only then, since musubi-tuner lacks the key
        changes["save_model_as"] = "safetensors"
    return _edited_files(changes, recipe, imported, output), steps_apart


def _changes(job: TrainingJob, recipe: Recipe, imported: ImportedRecipe) -> dict[str, Any]:
    """Returns the keys in which the recipe differs from the imported one, and those that would overrule them."""
    settings = imported.settings
    before, after = training_values(job, imported.recipe), training_values(job, recipe)
    changes = changes_between(before, after)

    for name in ("optimizer_args", "network_args"):
        users_pairs = parse_pairs(settings.get(name))
        pair_changes = changes_between(parse_pairs(before[name]), parse_pairs(after[name]))
        if "rs_lora" in users_pairs:  # the alpha that is written has its scale already
            pair_changes["rs_lora"] = None
            changes["network_alpha"] = after["network_alpha"]
        if pair_changes:
            apply_changes(pair_changes, users_pairs)
            changes[name] = [f"{key}={value}" for key, value in users_pairs.items()]
    if "optimizer_type" in changes:  # the old optimizer's arguments may not suit the new one
        changes |= {"optimizer_args": after["optimizer_args"], "use_8bit_adam": None, "use_lion_optimizer": None}

    if settings.values.get("unet_lr") is not None:
        changes["unet_lr"] = recipe.learning_rate
    if recipe.train_text_encoder and settings.values.get("text_encoder_lr") is not None:
        changes["text_encoder_lr"] = recipe.text_encoder_lr or recipe.learning_rate
    optimizer_warms_itself_up = recipe.optimizer_spec.averages
    if recipe.warmup_images and not optimizer_warms_itself_up:  # the user's may be a share of another length
        changes["lr_warmup_steps"] = after["lr_warmup_steps"]

    new_name = name_for_the_new_run(job, "output_name", settings.text("output_name", default="last"))
    if new_name:
        changes["output_name"] = new_name
    return changes | _batch_and_length(job, recipe, settings)


def _batch_and_length(job: TrainingJob, recipe: Recipe, settings: Settings) -> dict[str, Any]:
    """Keeps the user's GPUs, and their accumulation if the batch divides by it."""
    with_class_images = 2 if job.data.get("class_path") else 1  # which it counts too
    gpus = settings.count("num_processes")
    images_a_gpu = math.ceil(recipe.batch_size * with_class_images / gpus)

    changes: dict[str, Any] = {}
    accumulation = settings.count("gradient_accumulation_steps")
    if images_a_gpu % accumulation:
        accumulation = 1
        changes["gradient_accumulation_steps"] = 1
    changes["train_batch_size"] = images_a_gpu // accumulation
    changes["max_train_steps"] = math.ceil(job.length["max_images"] * with_class_images / (images_a_gpu * gpus))
    changes["max_train_epochs"] = None  # which would overrule the steps
    return changes


def _edited_files(changes: dict[str, Any], recipe: Recipe, imported: ImportedRecipe, output: Path) -> dict[Path, str]:
    source, dataset_file, config_file = imported.source, imported.job.dataset_file, imported.job.config_file
    named_files = {}

    # A dataset file overrules the training file in these, so they go there if there is one.
    batch_size = changes.pop("train_batch_size")
    data_values = {}
    if recipe.caption_dropout != imported.recipe.caption_dropout:
        data_values["caption_dropout_rate"] = recipe.caption_dropout
    if dataset_file and dataset_file.path != source.path:
        copy = output.with_suffix(".dataset.toml")
        data_values = {"batch_size": batch_size} | data_values
        usual_batch_size = imported.settings.count("train_batch_size")
        named_files[copy] = edited_document(
            dataset_file.path, lambda document: _set_everywhere(document, data_values, usual_batch_size)
        )
        changes["dataset_config"] = str(copy.resolve())
    else:
        changes |= {"train_batch_size": batch_size} | data_values

    if config_file:  # a flag can overrule its keys, but can't take one away
        copy = output.with_suffix(".config.toml")
        removals = {key: None for key, value in changes.items() if not value}
        named_files[copy] = edited_toml_keys(config_file.path, removals)
        changes["config_file"] = str(copy.resolve())

    if source.script:
        text = edited_command(source, changes, imported.settings)
    elif gui.recognises(source):
        text = edited_document(source.path, lambda values: apply_changes(gui.as_gui_changes(changes), values))
    else:
        text = edited_toml_keys(source.path, changes)
    return {output: text} | named_files


def _set_everywhere(document: Any, values: dict[str, Any], usual_batch_size: int) -> None:
    """Sets keys of a dataset file under [general], and wherever a dataset or a subset overrules that.

    The recipe's batch is the first dataset's. The others keep theirs in proportion, as larger pictures may need.
    """
    datasets = document.get("datasets", [])
    subsets = [subset for dataset in datasets for subset in dataset.get("subsets", [])]
    general_batch_size = document.get("general", {}).get("batch_size", usual_batch_size)
    first_batch_size = datasets[0].get("batch_size", general_batch_size) if datasets else general_batch_size

    def new_value(key: str, old_batch_size: Any) -> Any:
        if key != "batch_size":
            return values[key]
        return max(1, round(values[key] * int(old_batch_size) / int(first_batch_size)))

    for key in values:
        for table in (*datasets, *subsets):
            if key in table:
                table[key] = new_value(key, table.get("batch_size"))
        if not all(key in dataset for dataset in datasets):
            document.setdefault("general", {})[key] = new_value(key, general_batch_size)
