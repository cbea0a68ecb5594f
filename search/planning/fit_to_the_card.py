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
    if cause := why_the_card_is_unusable():
        return f"Warning: {cause}"
    card = find_card()
    if card is None:
        return None
    file, free = with_absolute_paths(read_sweep_file(path)), size_of(card.free_bytes)
    this_card = f"this machine's {card.name}, which has {free} free"
    fit = _fastest_fit(card, file)
    if fit is None:
        return f"As it stands, it is too large for {this_card}. `diffsweep check` says why."

    edited, comment, done = CommentedFile(file.document.text), f"for a card with {free} free", []
    for key, value in fit.changes.items():
        edited.set(f"train.{key}", shown(value), comment)
        done.append(f"{key}: {shown(value)}")
    ranks = sorted(set(file.values_of("lora_rank")))
    if fit.largest_rank < ranks[-1]:
        edited.set("space.lora_rank", str([rank for rank in ranks if rank <= fit.largest_rank]), comment)
        done.append(f"ranks of up to {fit.largest_rank}")
    if not done:
        return None
    write_text(path, edited.text)
    line = f"Set {listed(done)} for {this_card}."
    if fit.frames_without_offloading:
        shorter = f"set data.frames to {fit.frames_without_offloading} and remove train.offload_blocks"
        line += f" Offloading is slow. To do without it, {shorter}."
    return line


def _fastest_fit(card: Card, file: SweepFile) -> _Fit | None:
    """Ranks above the baseline's are given up before any block is offloaded, which would slow every trial."""
    source = read_model(file.header.model, file.header.base_model).for_data(file.data)
    footprint = Footprint(source, file.data.resolution or source.native_resolution, frames=file.data.frames or 1)
    judges_pictures = file.objective.by_pictures or bool(file.samples.prompts)
    hungriest, lowest_rank = hungriest_recipe(file, footprint), file.train.lora_rank
    for rank in sorted({rank for rank in file.values_of("lora_rank") if rank >= lowest_rank}, reverse=True):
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
