"""The text of the sweep file that `import` writes: the imported recipe, a space around it, and comments."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from search.planning.starter_file import SUBJECT
from search.trainers.job import TrainerName, TrainingJob
from search.trainers.kohya.scripts import script_file
from search.trainers.trial_configs import why_no_config
from trainable.config import Recipe
from trainable.phrases import listed

_LARGEST_RANK_TRIED = 128
_LARGEST_RATE_TRIED = 10
_LOWEST_TOP_RATE = 2e-3  # the search may go this high, however low the imported rate is
_NEEDS_NO_QUOTES = re.compile(r"[a-zA-Z][\w./+-]*")


def sweep_text(job: TrainingJob, recipe: Recipe, paths: Sequence[Path], differences: list[str]) -> str:
    """Returns the file's text. `recipe` is the job's `train` section, parsed, and `paths` are the imported files."""
    lines = [
        *_opening_comments(job, paths),
        *(f"# {line}" for line in differences),
        *_key_lines(job.header, indent=""),
        *_data_lines(job),
        "train:  # that recipe, with its trainer's defaults; it runs as trial 0, the baseline",
        *_key_lines(job.train),
        "space:  # what to vary: any keys of train. These can be exported back to your trainer",
        *_key_lines(_space_around(recipe)),
        "search:",
        "  objective: pictures  # or loss, which draws none until the end",
        *_key_lines({"trials": "auto", "reduction_factor": 3} | job.length),
        *_sample_lines(job),
        *_trainer_comments(job),
    ]
    return "\n".join(lines) + "\n"


def printable(text: str) -> str:
    """Blanks line breaks and control characters, with which a file's key could end a comment or upset a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _opening_comments(job: TrainingJob, paths: Sequence[Path]) -> list[str]:
    file_names = printable(listed(path.name for path in paths))
    if job.family.can_be_loaded:
        next_step = "Try it with `diffsweep check`, then `diffsweep run`."
    else:
        next_step = "It is ready for `diffsweep watch`. A sweep needs trainer.command."
    return [
        f"# A LoRA for {job.family.title}, from {file_names} ({job.trainer}).",
        f"# {next_step} Every key is in docs/sweep-file.md.",
    ]


def _data_lines(job: TrainingJob) -> list[str]:
    lines = ["data:", *_key_lines({key: value for key, value in job.data.items() if key != "folders"})]
    if "folders" in job.data:
        lines.append("  folders:")
        lines += [f"    - {_as_yaml(folder)}" for folder in job.folders]
    return lines


def _sample_lines(job: TrainingJob) -> list[str]:
    sampling = {key: value for key, value in job.samples.items() if key != "prompts"}
    lines = ["samples:", *_key_lines({"steps": job.usual.samples.steps} | sampling)]
    if job.samples.get("prompts"):
        lines.append("  prompts:  # the winner draws these best: ask for your subject in settings that the photos lack")
        lines += [f"    - {_as_yaml(prompt)}" for prompt in job.samples["prompts"]]
    elif job.usual.samples.prompts:
        # They are only suggested where the subject is unknown, or where `watch` would take them for the trainer's.
        start = "  # " if not job.subject or job.has_unread_prompts else "  "
        lines.append(
            f"{start}prompts:  # your subject in settings that the photos don't show: the winner draws these best"
        )
        for prompt in job.usual.samples.prompts:
            lines.append(f"{start}  - {_as_yaml(prompt.replace(SUBJECT, job.subject or SUBJECT))}")
    return lines


def _trainer_comments(job: TrainingJob) -> list[str]:
    """Suggests a `trainer` section, if a trial can be given the imported file."""
    if why_no_config(job):
        return []
    section: dict[str, Any] = {}
    if job.trainer == TrainerName.AI_TOOLKIT:
        section["command"] = "python run.py {config}"
    else:
        section["command"] = f"python {script_file(job.family)} --config_file {{config}}"
    if job.has_a_stock_model:  # a final round would draw on another model than the one that is trained
        section["final_round"] = False
    return [
        f"# To have {job.trainer} do the training, uncomment this, with the paths of its Python and its script:",
        f"# trainer: {_as_yaml(section)}",
    ]


def _space_around(recipe: Recipe) -> dict[str, Any]:
    batch_size, rank = recipe.batch_size, recipe.lora_rank
    larger_rank = max(rank, min(4 * rank, _LARGEST_RANK_TRIED))
    space = {
        "learning_rate": {"loguniform": _rate_range(recipe)},
        "batch_size": sorted({max(1, batch_size // 2), batch_size, 2 * batch_size}),
        "lora_rank": sorted({max(1, rank // 4), rank, larger_rank}),
        "beta1": {"uniform": [0.8, 0.95]},
        "beta2": sorted({0.99, 0.999, recipe.betas[1]}),
    }
    if not recipe.method_spec.grows_with_rank or recipe.start_from:  # a trainer goes on only at the LoRA's own rank
        del space["lora_rank"]
    return {key: values for key, values in space.items() if key not in recipe.optimizer_spec.ignores}


def _rate_range(recipe: Recipe) -> list[float]:
    rate, optimizer = recipe.learning_rate or 1e-4, recipe.optimizer_spec
    if optimizer.finds_its_rate:
        lowest, highest = rate / 3, rate * 3
    else:
        lowest, highest = rate / 10, max(rate * 10, _LOWEST_TOP_RATE)
    to_one_digit = [float(f"{end:.1g}") for end in (lowest, highest)]
    return [max(optimizer.least_rate, min(_LARGEST_RATE_TRIED, end)) for end in to_one_digit]


def _key_lines(values: dict[str, Any], indent: str = "  ") -> list[str]:
    return [f"{indent}{key}: {_as_yaml(value)}" for key, value in values.items()]


def _as_yaml(value: Any) -> str:
    """Returns a value as YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(_key_lines(value, indent="")) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_yaml, value)) + "]"
    if isinstance(value, float):
        return f"{value:.12g}"
    if not isinstance(value, str):
        return json.dumps(value)
    if _NEEDS_NO_QUOTES.fullmatch(value) and value.lower() != "null":
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())
