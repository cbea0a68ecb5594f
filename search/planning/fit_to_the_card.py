"""The end of `init`: its file is edited to be as fast as this machine's GPU allows. It imports torch."""

from pathlib import Path
from typing import Any, NamedTuple

from search.planning.card import Card, fastest_keys, find_card, frames_without_offloading, hungriest_recipe
from search.planning.commented_file import CommentedFile
from search.sweep_file.paths import with_absolute_paths
from search.sweep_file.reader import SweepFile, read_sweep_file
from search.sweep_file.space import shown
from trainable.formats.files import write_text
from trainable.models.source import read_model
from trainable.phrases import listed, size_of
from trainable.training.memory_estimate import Footprint
from trainable.training.unusable_card import why_the_card_is_unusable


class _Fit(NamedTuple):
    """One way of fitting a sweep on a card."""

    largest_rank: int
    changes: dict[str, Any]  # to `train`
    frames_without_offloading: int | None = None  # the clips' length at which it would offload nothing


def fit_to_the_card(path: Path) -> str | None:
    """Sets the fastest keys that fit this machine's GPU, if it has one, and returns a line that says so."""
    cause = why_the_card_is_unusable()
    if cause:
        return f"Warning: {cause}"
    card = find_card()
    if card is None:
        return None
    file = with_absolute_paths(read_sweep_file(path))
    free = size_of(card.free_bytes)
    this_card = f"this machine's {card.name}, which has {free} free"
    fit = _fastest_fit(card, file)
    if fit is None:
        return f"As it stands, it is too large for {this_card}. `diffsweep check` says why."

    edits = _write_the_fit(path, file, fit, comment=f"for a card with {free} free")
    if not edits:
        return None
    line = f"Set {listed(edits)} for {this_card}."
    if fit.frames_without_offloading:
        shorter = f"set data.frames to {fit.frames_without_offloading} and remove train.offload_blocks"
        line += f" Offloading is slow. To do without it, {shorter}."
    return line


def _write_the_fit(path: Path, file: SweepFile, fit: _Fit, comment: str) -> list[str]:
    """Edits the file, and returns a phrase for each edit."""
    edited = CommentedFile(file.document.text)
    edits = []
    for key, value in fit.changes.items():
        edited.set(f"train.{key}", shown(value), comment)
        edits.append(f"{key}: {shown(value)}")
    ranks = sorted(set(file.values_of("lora_rank")))
    if fit.largest_rank < ranks[-1]:
        edited.set("space.lora_rank", str([rank for rank in ranks if rank <= fit.largest_rank]), comment)
        edits.append(f"ranks of up to {fit.largest_rank}")
    if edits:
        write_text(path, edited.text)
    return edits


def _fastest_fit(card: Card, file: SweepFile) -> _Fit | None:
    """Finds the largest rank that fits, and its fastest keys. None if not even the baseline's fits.

    Ranks above the baseline's are given up before any block is offloaded, which would slow every trial.
    """
    source = read_model(file.header.model, file.header.base_model).for_data(file.data)
    footprint = Footprint(source, file.data.resolution or source.native_resolution, frames=file.data.frames or 1)
    judges_pictures = file.objective.by_pictures or bool(file.samples.prompts)
    hungriest = hungriest_recipe(file, footprint)
    lowest_rank = file.train.lora_rank
    ranks = {rank for rank in file.values_of("lora_rank") if rank >= lowest_rank}
    for rank in sorted(ranks, reverse=True):
        recipe = hungriest.model_copy(update={"lora_rank": rank})
        changes = fastest_keys(card, footprint, recipe, judges_pictures)
        if changes is None:
            continue
        fitted = recipe.model_copy(update=changes)
        if not fitted.offload_blocks:
            return _Fit(rank, changes)
        if rank == lowest_rank:
            return _Fit(rank, changes, frames_without_offloading(card, footprint, fitted, judges_pictures))
    return None
