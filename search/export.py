"""One trial's weights as a file to hand on, with what a user of it needs to know in its metadata."""

import json
from pathlib import Path
from typing import Literal

from safetensors.numpy import load_file, save_file

from search.records import Record, Results
from search.verdict import judge
from trainable.errors import InputError, SweepError
from trainable.families import FAMILIES
from trainable.files import replacing
from trainable.kohya import embedding_to_kohya, lora_to_kohya

Format = Literal["diffusers", "kohya"]


def export_weights(results: Results, record: Record, format: Format, output: Path) -> None:
    manifest, recipe, family = results.manifest, record.recipe, FAMILIES[results.manifest.family]
    if not results.weights(record).exists():
        raise InputError(f"Trial {record.trial} has no weights: it is {record.status}, and never passed a validation.")
    if format == "kohya" and (recipe.method == "full" or not family.kohya):
        what = "a full fine-tune" if recipe.method == "full" else f"the {family.name} family"
        raise InputError(
            f"kohya's format isn't offered for {what}, since nothing here could load it back. Use --format diffusers."
        )
    tensors = load_file(results.weights(record))
    metadata = {
        "format": "pt",
        "base_model": manifest.model_name,
        "trigger_words": manifest.trigger_words,
        "recipe": json.dumps(recipe.model_dump()),
        "modelspec.title": manifest.name,
        "modelspec.trigger_phrase": manifest.trigger_words,
    }
    if format == "kohya" and recipe.method == "lora":
        tensors = lora_to_kohya(tensors, family)
        rank = str(recipe.lora_rank)
        metadata |= {
            "ss_sd_model_name": manifest.model_name,
            "ss_network_module": "networks.lora",
            "ss_network_dim": rank,
            "ss_network_alpha": rank,
        }
    elif format == "kohya":
        tensors = embedding_to_kohya(tensors)
    with replacing(output) as scratch:
        save_file(tensors, scratch, metadata)


def chosen_record(results: Results, trial: int | None) -> Record:
    if trial is not None:
        if trial not in results.records:
            raise InputError(
                f"{results.manifest.name} has no trial {trial}. Its trials are 0 to {len(results.records) - 1}."
            )
        return results.records[trial]
    if winner := judge(results).winner:
        return winner.first
    raise SweepError(f"{results.manifest.name} has no winner. Name a trial with --trial.")
