"""Starting another sweep from where an earlier one ended."""

from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path

from search.planning.starting_lora import START_KEY
from search.store.bucket_store import store_at
from search.store.files import Store
from search.store.locations import short
from search.store.manifest import Manifest
from search.sweep_file.space import extremes
from trainable.windows import shell_words


def as_flags(edits: Mapping[str, object]) -> str:
    """Edits of a sweep file, as they are typed on the command line."""
    return shell_words(*(word for key, value in edits.items() for word in ("--set", f"{key}={value}")))


def next_name(store: Store, manifest: Manifest) -> str:
    """A name like this sweep's that none beside it has."""
    names = (f"{manifest.name}-{number}" for number in count(2))
    return next(name for name in names if not store_at(store.folder.parent).exists(name))


def from_the_winner(store: Store, manifest: Manifest, as_typed: Callable[[Path], str] = short) -> dict[str, str]:
    """The edit that has another sweep go on from this one's winner. It is empty unless every recipe could."""
    written = [name for name in manifest.best_weights if store.exists(name)]
    searches_its_kind = {"lora_variant", "train_text_encoder"} & extremes(manifest.search_space).keys()
    takes_a_start = "start_from" in manifest.method.keys and not manifest.checkpoint_source.brings_samples
    if not written or searches_its_kind or not takes_a_start:
        return {}
    return {START_KEY: as_typed(store.path(written[0]))}
