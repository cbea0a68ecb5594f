"""One trial's weights as a file to hand on, with what a user of it needs to know in its metadata."""

import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from search.output.ending import still_to_come
from search.store.records import Record
from search.store.results import Results
from search.store.weights import Candidate, Weights
from search.verdict.decision import Verdict
from trainable.config import Recipe
from trainable.errors import InputError, SweepError
from trainable.formats.experts import files_for, of_each_denoiser
from trainable.formats.files import file_digest, replacing
from trainable.formats.kohya import KohyaFile, unknown_to_kohyas_scripts, with_comfyui_names
from trainable.formats.low_rank import CutLora, cut_to_rank, highest_rank
from trainable.phrases import listed
from trainable.registry.families import Family

Format = Literal["diffusers", "comfyui", "kohya"]
Dtype = Literal["fp16", "bf16", "fp32"]

_STRONGEST = 10


def export_weights(
    results: Results,
    record: Record,
    format: str,
    output: Path,
    dtype: Dtype | None = "fp32",
    cut: CutLora | None = None,
) -> list[Path]:
    """Writes the weights that stand for a trial in this format, with its strength folded in, and returns the files.

    A model with two denoisers gets a file for each that was adapted. A type of None is the usual one. `cut` takes the
    place of the trial's own weights. Those of a model that isn't loaded are copied as their trainer wrote them.
    """
    if not results.manifest.loads_its_model:
        with replacing(output) as scratch:
            shutil.copyfile(results.weights(record), scratch)
        return [output]
    manifest, recipe, family = results.manifest, record.recipe, results.manifest.model_family
    tensors = recipe.method_spec.at_strength(
        cut.tensors if cut else load_file(results.weights(record)), record.strength
    )
    settings = record.settings
    if recipe.start_from:  # whose path would tell of its owner's machine
        settings["start_from"] = Path(recipe.start_from).name
    metadata = {
        "format": "pt",
        "base_model": manifest.model_name,
        "trigger_words": manifest.trigger_words,
        "recipe": json.dumps(settings),
        "source_digest": record.weights.digest,
        "modelspec.title": manifest.name,
        "modelspec.trigger_phrase": manifest.trigger_words,
    }
    if record.source:
        metadata["source_file"] = Path(record.source.path).name
    if (pick := results.votes.pick) and (pick.weights.trial, pick.key) == (record.trial, record.candidate.key):
        metadata["chosen_by"] = "vote" if pick.by_vote else "hand"
    if cut:
        recipe = recipe.model_copy(update={"lora_rank": highest_rank(cut.tensors)})
        metadata["cut_to_rank"] = str(recipe.lora_rank)
    if record.strength != 1:
        metadata["folded_strength"] = f"{record.strength:g}"
    if record.weights.images != record.kept_images:
        metadata["other_checkpoint"] = str(record.weights.images)
    offered = ["diffusers", *other_tools(family, recipe).values()]
    if format not in offered and not (format == "kohya" and family.kohya and len(offered) > 1):
        what = f"{recipe.method_spec.name} on a {family.name} model"
        raise InputError(f"The {format} format isn't offered for {what}. Use --format {listed(offered, 'or')}.")
    files = []
    own_tensors = of_each_denoiser(tensors, family.denoisers[: manifest.denoisers])
    for path, own in zip(files_for(output, manifest.denoisers), own_tensors, strict=True):
        if own:
            own, marks = in_the_layout(own, format, results.manifest.model_family, recipe)
            marks |= {"ss_sd_model_name": results.manifest.model_name} if marks else {}
            with replacing(path) as scratch:
                _save(own, dtype or _usual_dtype(own, recipe), scratch, metadata | marks)
            files.append(path)
    return files


def cut_down(results: Results, record: Record, rank: int) -> CutLora:
    """A trial's LoRA at a lower rank. Raises InputError if it is no LoRA, or is no larger than that."""
    if not (method := record.recipe.method_spec).grows_with_rank:
        raise InputError(f"--rank cuts down a LoRA or a DoRA, and this is {method.name}. Leave it out.")
    tensors = load_file(results.weights(record))
    if rank >= (own := highest_rank(tensors)):
        raise InputError(f"Trial {record.trial} has a rank of {own}. Give --rank a lower one, or leave it out.")
    return cut_to_rank(tensors, rank)


def in_the_layout(tensors: dict[str, np.ndarray], format: str, family: Family, recipe: Recipe) -> KohyaFile:
    """The tensors under a format's names, with any metadata that its readers go by."""
    if format == "diffusers":
        return KohyaFile(tensors, {})
    if format == "comfyui" and family.denoiser != "unet":  # for a transformer, it mostly reads diffusers' names
        return KohyaFile(with_comfyui_names(tensors, family), {})
    from trainable.methods import method_code  # imports torch

    converted = method_code(recipe).to_kohya(tensors, family, recipe)
    assert converted
    return converted


def _usual_dtype(tensors: Mapping[str, np.ndarray], recipe: Recipe) -> Dtype:
    """Half precision, which every tool loads, unless it would change the pictures."""
    return "fp16" if recipe.method_spec.survives_fp16 and _fits_in_fp16(tensors) else "fp32"


def _fits_in_fp16(tensors: Mapping[str, np.ndarray]) -> bool:
    return all(np.abs(tensor).max(initial=0) <= np.finfo(np.float16).max for tensor in tensors.values())


def _save(tensors: dict[str, np.ndarray], dtype: Dtype, output: Path, metadata: dict[str, str]) -> None:
    if dtype == "fp32":
        save_file(tensors, output, metadata)
        return
    if dtype == "fp16" and not _fits_in_fp16(tensors):
        raise InputError("These weights are too large for fp16. Use --dtype bf16 or fp32.")
    import torch  # numpy has no bf16
    from safetensors.torch import save_file as save_from_torch

    def rounded(array: np.ndarray) -> torch.Tensor:
        tensor = torch.tensor(array)
        is_a_weight = tensor.is_floating_point() and tensor.dim() > 0  # and not kohya's alpha, which must stay exact
        return tensor.to(torch.float16 if dtype == "fp16" else torch.bfloat16) if is_a_weight else tensor

    save_from_torch({name: rounded(array).contiguous() for name, array in tensors.items()}, output, metadata)


def was_exported_from(exported: Path, weights: Weights, record: Record, results: Results) -> bool:
    """Whether `export_weights` wrote this file from these weights of a trial, at whichever strength."""
    if not results.manifest.loads_its_model:
        return file_digest(exported) == weights.digest
    metadata = _metadata_of(exported)
    if digest := metadata.get("source_digest"):
        return digest == weights.digest
    # Weights with no digest are known by their images. A ranked file's never change.
    images = int(metadata.get("other_checkpoint", record.kept_images))
    return weights.is_foreign or (not weights.digest and weights.images == images)


def strength_in(exported: Path) -> float:
    """The strength that `export_weights` folded into this file."""
    return float(_metadata_of(exported).get("folded_strength", 1))


def _metadata_of(path: Path) -> dict[str, str]:
    with safe_open(path, "numpy") as file:
        return dict(file.metadata() or {})


def other_tools(family: Family, recipe: Recipe) -> dict[str, Format]:
    """The tools that can load such weights, each with the format that it needs."""
    if not recipe.method_spec.is_portable or not family.reads_text or not family.can_be_loaded:
        return {}
    return {"ComfyUI": "comfyui", "A1111": "kohya"} if family.denoiser == "unet" else {"ComfyUI": "comfyui"}


def layout_warnings(results: Results, record: Record, format: str) -> Iterator[str]:
    """What the tools that read this format would leave out of a trial's weights."""
    if format == "kohya":
        with safe_open(results.weights(record), "numpy") as file:
            unknown = unknown_to_kohyas_scripts(file.keys())
        if unknown:
            yield (
                f"A1111 and ComfyUI take all of it, but kohya's own scripts have no adapter for {listed(unknown)}. "
                "For those scripts, sweep with lora_targets: blocks."
            )


def export_warnings(results: Results, verdict: Verdict, record: Record) -> Iterator[str]:
    """Why the file may not be the one that its user is after."""
    if record.status == "diverged":
        yield "it diverged later, and these weights are from before that."
    if record.trial in verdict.vetoes:
        yield f"it may not win, since {verdict.vetoes[record.trial]}."
    if verdict.pick is None and (pending := still_to_come(results, verdict)):
        yield f"the verdict isn't final, and another trial may win. Still to come: {pending}."
        if results.manifest.race and record.recipe.method_spec.strength_marker and record.chosen is None:
            yield "its best strength hasn't been found yet, so this file has it at the strength that it was trained at."


def which_weights(record: Record) -> str:
    """The checkpoint and the strength of a trial's export, as in "from 800 images, at strength 1"."""
    checkpoint = "as they were in the ranked file" if record.source else f"from {record.weights.images:,} images"
    return f"{checkpoint}, at strength {record.strength:g}" if record.recipe.method_spec.strength_marker else checkpoint


def with_other_weights(results: Results, record: Record, images: int | None, strength: float | None) -> Record:
    """The record with another of its checkpoints chosen, or another strength. Raises InputError if it has no such."""
    weights, method = record.weights, record.recipe.method_spec
    if strength is not None and not method.strength_marker:
        raise InputError(f"--strength scales a LoRA, and this is {method.name}. Leave it out.")
    if strength is not None and not abs(strength) <= _STRONGEST:
        raise InputError(f"--strength goes up to {_STRONGEST}, and 1 is the LoRA as it was trained.")
    if images not in (None, weights.images):
        weights = _kept_checkpoint(results, record, images)
    if weights == record.weights and strength is None:
        return record
    chosen = Candidate(weights=weights, strength=1 if strength is None else strength)
    return record.model_copy(update={"chosen": chosen, "final": None})


def _kept_checkpoint(results: Results, record: Record, images: int | None) -> Weights:
    if record.source:
        raise InputError("Each ranked file is a trial of its own. Choose one with --trial, and leave --at out.")
    kept = {each: record.weights_at(each) for each in record.saved} | {record.weights.images: record.weights}
    kept = {each: weights for each, weights in sorted(kept.items()) if results.store.has_whole_tensors(weights.file)}
    if images not in kept:
        others = f"It kept those from {listed(f'{each:,}' for each in kept)}." if kept else "It kept none."
        raise InputError(f"Trial {record.trial} has no weights from {images:,} images. {others}")
    return kept[images]


def chosen_record(results: Results, verdict: Verdict, trial: int | None) -> Record:
    """The record of the trial with this number, or with None the winner's."""
    if trial is not None:
        if trial not in results.records:
            first, last = min(results.records, default=0), max(results.records, default=0)
            raise InputError(f"{results.manifest.name} has no trial {trial}. Its trials are {first} to {last}.")
        return verdict.as_exported(results.records[trial])
    if winner := verdict.winner:
        return winner.first
    if pending := still_to_come(results, verdict):
        remedy = "Run it again, or name a trial with --trial."
        raise SweepError(f"{results.manifest.name} has no winner yet. Still to come: {pending}. {remedy}")
    raise SweepError(f"{results.manifest.name} has no winner. Name a trial with --trial.")
