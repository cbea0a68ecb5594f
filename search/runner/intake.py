"""Taking files into a ranking: each becomes a trial with a copy of its weights, or one that says why it is left out.

A file that is left out is copied as it is, so that a user who deletes their own loses nothing.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from search.runner.sweep import Sweep
from search.store.files import LEFT_OUT, Store
from search.store.locations import short
from search.store.records import Record, Source
from trainable.config import Recipe
from trainable.errors import InputError
from trainable.formats.experts import MARKS, denoiser_of, in_pairs
from trainable.formats.files import file_digest
from trainable.formats.lora_file import PEFT_CONFIG
from trainable.formats.tensor_files import save_tensors
from trainable.methods.foreign_lora import LoraReader, digest_of, recipe_values_of
from trainable.phrases import listed


def take_in(sweep: Sweep, files: Sequence[Path]) -> None:
    """Adds each file whose weights are new. A file is known by those, so it may be renamed, moved or overwritten."""
    reader = LoraReader(sweep.plan.setup.model)
    ranked = {record.trial for record in sweep.records if record.saved}
    adapters = in_pairs(files) if len(reader.denoisers) > 1 else [[path] for path in files]
    for count, paths in enumerate(adapters, 1):
        sweep.observer.show_progress(f"Reading file {count} of {len(adapters)}.")
        if len(paths) > 1:
            sweep.observer.say(f"{listed(map(short, paths))} are judged together, under the first one's name.")
        elif len(reader.denoisers) > 1 and (denoiser := denoiser_of(paths[0])) is not None:
            lacking = f"for {MARKS[1 - denoiser]} noise whose name differs only in `high` and `low`"
            sweep.observer.say(f"{short(paths[0])} is judged alone, since there is no file {lacking}.")
        record = _as_a_trial(sweep, reader, paths)
        if record and record != sweep.results.records.get(record.trial):
            if record.saved and record.trial not in ranked:
                sweep.results.challenge_the_winner()
            sweep.results.save(record)
            if record.status == "failed":
                sweep.observer.changed(record)
    sweep.results.save_manifest()


def _as_a_trial(sweep: Sweep, reader: LoraReader, paths: list[Path]) -> Record | None:
    """A file's record, once its weights are copied. None if another trial has those, and needs no change."""
    results, frozen, name = sweep.results, sweep.plan.file.train, os.fsencode(paths[0]).decode(errors="replace")
    of_this_name = [record for record in sweep.records if record.source and record.source.path == name]
    left_out = next((record for record in of_this_name if record.status == "failed"), None)
    trial = left_out.trial if left_out else max(1, sweep.next_number)  # 0 would be a baseline
    checkpoint_round = results.manifest.checkpoint_round
    record = Record(trial=trial, recipe=frozen, source=Source(path=name), checkpoint_round=checkpoint_round)
    try:
        weights, recipe = _read(reader, paths, frozen)
    except InputError as error:
        _copy_as_they_are(results.store, paths)
        return record.model_copy(update={"status": "failed", "reason": str(error)})
    record = record.model_copy(update={"status": "completed", "recipe": recipe, "saved": {0: digest_of(weights)}})
    for other in of_this_name:
        if other.saved and other.saved != record.saved:
            results.save(other.model_copy(update={"source": Source(path=name, is_overwritten=True)}))
    known = next((other for other in sweep.records if other.saved == record.saved), None)
    copy = (known or record).weights_at(0).file
    if not results.store.has_whole_tensors(copy):
        with results.store.writing(copy) as scratch:
            save_tensors(scratch, weights)
    return _as_a_repeat(sweep, known, name, left_out) if known else record


def _copy_as_they_are(store: Store, paths: list[Path]) -> None:
    """Copies files that can't be ranked, each with any config of peft's, into a folder named by its content."""
    for path in paths:
        if not (path.is_file() and os.access(path, os.R_OK)):  # which is then why it was left out
            continue
        folder = f"{LEFT_OUT}/{file_digest(path)[:8]}"
        for file in filter(Path.is_file, (path, path.with_name(PEFT_CONFIG))):
            if not store.exists(f"{folder}/{file.name}"):
                store.write_a_copy(file, f"{folder}/{file.name}")


def _as_a_repeat(sweep: Sweep, known: Record, name: str, left_out: Record | None) -> Record | None:
    """The record that changes, if any, when the file of this name has a known trial's weights."""
    assert known.source
    same = f"has the weights of trial {known.trial}, {sweep.results.file_name(known.source)}."
    if left_out:
        return left_out.model_copy(update={"reason": f"It {same}"})
    if known.source.is_overwritten or not Path(known.source.path).exists():  # it has moved here
        return known.model_copy(update={"source": Source(path=name)})
    if known.source.path != name:
        sweep.observer.say(f"{short(Path(name))} {same}")
    return None


def _read(reader: LoraReader, paths: list[Path], frozen: Recipe) -> tuple[dict[str, Tensor], Recipe]:
    """A file's weights, and a recipe that says how they are attached."""
    weights = reader.read(*paths)
    recipe = frozen.model_copy(update=recipe_values_of(weights))
    if keys := recipe.unusable_keys:
        raise InputError(f"It is a {recipe.lora_variant}, which can't be applied under train.{keys[0]}.")
    return weights, recipe
