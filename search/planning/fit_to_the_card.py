"""The end of `init`: its file is edited to be as fast as this machine's GPU allows. It imports torch."""

import re
from pathlib import Path
from typing import Any

from search.planning.card import Card, fastest_keys, find_card, hungriest_recipe
from search.sweep_file.paths import with_absolute_paths
from search.sweep_file.reader import SweepFile, read_sweep_file
from search.sweep_file.space import shown
from trainable.formats.files import write_text
from trainable.models.source import read_model
from trainable.phrases import listed, size_of
from trainable.training.memory_estimate import Footprint
from trainable.training.unusable_card import why_the_card_is_unusable


def fit_to_the_card(path: Path) -> str | None:
    """Sets the fastest keys that fit this machine's GPU, if it has one, and returns a line that says so."""
    if cause := why_the_card_is_unusable():
        return f"Warning: {cause}"
    if (card := find_card()) is None:
        return None
    file, free = with_absolute_paths(read_sweep_file(path)), size_of(card.free_bytes)
    named = f"this machine's {card.name}, which has {free} free"
    if (fitted := _largest_rank_and_its_keys(card, file)) is None:
        return f"As it stands, it is too large for {named}. `diffsweep check` says why."

    largest_rank, changes = fitted
    text, note = file.document.text, f"  # for a card with {free} free"
    for key, value in changes.items():
        text = re.sub(rf"^  (# )?{key}: .*\n", "", text, flags=re.MULTILINE)
        text = text.replace("\nspace:", f"\n  {key}: {shown(value)}{note}\nspace:", 1)
    done = [f"{key}: {shown(value)}" for key, value in changes.items()]
    if largest_rank < max(file.values_of("lora_rank")):
        kept = sorted({rank for rank in file.values_of("lora_rank") if rank <= largest_rank})
        text = re.sub(r"^  lora_rank: \[.*", f"  lora_rank: {kept}{note}", text, flags=re.MULTILINE)
        done.append(f"ranks of up to {largest_rank}")
    write_text(path, text)
    return f"Set {listed(done)} for {named}." if done else None


def _largest_rank_and_its_keys(card: Card, file: SweepFile) -> tuple[int, dict[str, Any]] | None:
    """A large adapter's optimizer may alone fill a small card, so ranks above the baseline's may have to go."""
    source = read_model(file.header.model, file.header.base_model).for_data(file.data)
    footprint = Footprint(source, file.data.resolution or source.native_resolution, frames=file.data.frames or 1)
    judges_pictures = file.objective.by_pictures or bool(file.samples.prompts)
    hungriest = hungriest_recipe(file, footprint)
    for rank in sorted({rank for rank in file.values_of("lora_rank") if rank >= file.train.lora_rank}, reverse=True):
        changes = fastest_keys(card, footprint, hungriest.model_copy(update={"lora_rank": rank}), judges_pictures)
        if changes is not None:
            return rank, changes
    return None
