"""A winner's values in the user's own files of kohya's, musubi-tuner's or kohya_ss's."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from search.trainers import kohya_config, kohya_gui
from search.trainers.editing import apply, differing, edited_command, edited_document, edited_toml_keys
from search.trainers.job import Origin, TrainingJob, TrialOutput
from search.trainers.settings import Settings
from trainable.config import Recipe

_LISTS_OF_PAIRS = ("optimizer_args", "network_args")
# In a trial these would save at other steps, delete a checkpoint, go on from another run, or publish every trial.
_NOT_IN_A_TRIAL = """
    save_every_n_epochs save_n_epoch_ratio sample_every_n_epochs save_last_n_epochs save_last_n_steps save_state
    save_state_on_train_end resume initial_step initial_epoch huggingface_repo_id save_state_to_huggingface
""".split()


def write_home(job: TrainingJob, recipe: Recipe, origin: Origin, output: Path) -> dict[Path, str]:
    """The training file, and copies of the dataset and config files that it names."""
    assert origin.job.given
    return _edited_files(_changes(job, recipe, origin, origin.job.given), recipe, origin, output)


def write_for_a_trial(
    job: TrainingJob, recipe: Recipe, origin: Origin, output: Path, order: TrialOutput
) -> tuple[dict[Path, str], int]:
    """The same files for a trial of `trainer.command`, and the steps between its checkpoints."""
    assert origin.job.given
    changes = _changes(job, recipe, origin, origin.job.given)
    steps_apart = math.ceil(changes["max_train_steps"] / order.checkpoints)
    changes |= dict.fromkeys(_NOT_IN_A_TRIAL) | {
        "output_dir": str(order.folder),
        "output_name": "trial",
        "max_train_steps": steps_apart * order.checkpoints,
        "save_every_n_steps": steps_apart,
        "sample_every_n_steps": steps_apart,
        "sample_at_first": True,
        "sample_prompts": str(order.prompts_file),
        "logging_dir": str(order.folder / "logs"),
        "log_with": "tensorboard",
    }
    if origin.job.given.values.get("save_model_as"):  # which musubi-tuner lacks
        changes["save_model_as"] = "safetensors"
    return _edited_files(changes, recipe, origin, output), steps_apart


def _edited_files(changes: dict[str, Any], recipe: Recipe, origin: Origin, output: Path) -> dict[Path, str]:
    given, source = origin.job.given, origin.job.source
    assert given and source
    files, datasets = {}, origin.job.dataset_file
    per_folder = {"batch_size": changes.pop("train_batch_size")}
    if recipe.caption_dropout != origin.recipe.caption_dropout:
        per_folder["caption_dropout_rate"] = recipe.caption_dropout
    if datasets and datasets.path != source.path:
        text = edited_document(datasets.path, partial(_set_everywhere, per_folder, given.count("train_batch_size")))
        files[output.with_suffix(".dataset.toml")] = text
        changes["dataset_config"] = str(output.with_suffix(".dataset.toml").resolve())
    else:
        changes |= {"train_batch_size": per_folder.pop("batch_size")} | per_folder

    if config := origin.job.config_file:  # a flag can overrule its keys, but can't take one away
        removed = {key: None for key, value in changes.items() if not value}
        files[output.with_suffix(".config.toml")] = edited_toml_keys(config.path, removed)
        changes["config_file"] = str(output.with_suffix(".config.toml").resolve())

    if source.script:
        text = edited_command(source, changes, given)
    elif kohya_gui.recognises(source):
        text = edited_document(source.path, lambda values: apply(kohya_gui.in_its_keys(changes), values))
    else:
        text = edited_toml_keys(source.path, changes)
    return {output: text} | files


def _changes(job: TrainingJob, recipe: Recipe, origin: Origin, given: Settings) -> dict[str, Any]:
    """The keys in which the winner differs, and those that would overrule them."""
    before, after = kohya_config.values_for(job, origin.recipe), kohya_config.values_for(job, recipe)
    changes = differing(before, after)
    for name in _LISTS_OF_PAIRS:
        own = given.pairs(name).values
        edits = differing(*(Settings({name: values[name]}, "").pairs(name).values for values in (before, after)))
        if "rs_lora" in own:  # whose scale the written alpha already has
            edits["rs_lora"], changes["network_alpha"] = None, after["network_alpha"]
        if name == "optimizer_args" and "optimizer_type" in changes:  # the old one's arguments may not suit
            changes[name] = after[name]
        elif edits:
            apply(edits, own)
            changes[name] = [f"{key}={value}" for key, value in own.items()]
    if "optimizer_type" in changes:
        changes |= {"use_8bit_adam": None, "use_lion_optimizer": None}
    if given.values.get("unet_lr") is not None:
        changes["unet_lr"] = recipe.learning_rate
    if recipe.train_text_encoder and given.values.get("text_encoder_lr") is not None:
        changes["text_encoder_lr"] = recipe.text_encoder_lr or recipe.learning_rate
    if recipe.warmup_images and "warmup_steps" not in str(after["optimizer_args"]):
        changes["lr_warmup_steps"] = after["lr_warmup_steps"]

    if (renamed := origin.new_name(job, "output_name", given.text("output_name", default="last"))).endswith("-tuned"):
        changes["output_name"] = renamed
    return changes | _batch_and_length(job, recipe, given)


def _batch_and_length(job: TrainingJob, recipe: Recipe, given: Settings) -> dict[str, Any]:
    """Keeps the user's GPUs, and their accumulation if the batch divides by it."""
    with_class_images = 2 if job.data.get("class_path") else 1  # which it counts too
    gpus, accumulation = given.count("num_processes"), given.count("gradient_accumulation_steps")
    images_a_gpu, changes = math.ceil(recipe.batch_size * with_class_images / gpus), {}
    if images_a_gpu % accumulation:
        accumulation = changes["gradient_accumulation_steps"] = 1
    steps = math.ceil(job.length["max_images"] * with_class_images / (images_a_gpu * gpus))
    return changes | {
        "train_batch_size": images_a_gpu // accumulation,
        "max_train_steps": steps,
        "max_train_epochs": None,
    }


def _set_everywhere(values: dict[str, Any], usual_batch: int, document: Any) -> None:
    """Sets keys of a dataset file under [general], and wherever a dataset or a subset overrules that.

    The recipe's batch is the first dataset's. The others keep theirs in proportion, as larger pictures may need.
    """
    datasets, general = document.get("datasets", []), document.get("general", {})
    subsets = [subset for one in datasets for subset in one.get("subsets", [])]
    shared_batch = general.get("batch_size", usual_batch)
    first_batch = datasets[0].get("batch_size", shared_batch) if datasets else shared_batch

    def in_place_of(key: str, old: Any) -> Any:
        return max(1, round(values[key] * int(old) / int(first_batch))) if key == "batch_size" else values[key]

    for key in values:
        for table in (*datasets, *subsets):
            if key in table:
                table[key] = in_place_of(key, table[key])
        if not all(key in dataset for dataset in datasets):
            document.setdefault("general", {})[key] = in_place_of(key, shared_batch)
