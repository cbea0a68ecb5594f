"""The manifest and each record are written twice, since nothing else could tell what a lost one held."""

import json
from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel

from search.store.files import Store
from trainable.errors import InputError
from trainable.formats.migrations import Stored

M = TypeVar("M", bound=BaseModel)
Migration = Callable[[Stored, Store], Stored]


class DamagedError(InputError):
    """A stored file is gone, or isn't what diffsweep wrote."""


def write_stored(store: Store, name: str, text: str) -> None:
    """Writes a file and its spare copy."""
    store.write(name, text)
    store.write(_spare_of(name), text, durable=False)


def read_stored(kind: type[M], migrated: Migration, store: Store, name: str, damage: dict[str, str] | None = None) -> M:
    """Reads a file in the present format. If its spare copy had to be read, that is noted in `damage`."""
    try:
        return _read(kind, migrated, store, name)
    except DamagedError as error:
        try:
            stored = _read(kind, migrated, store, _spare_of(name))
        except DamagedError:
            raise error from None
    if damage is not None:
        damage[name] = f"{store.path(name)} is damaged or gone, so its spare copy was read."
    return stored


def restore_the_spare(store: Store, name: str) -> None:
    """Writes a file's spare copy again if that is gone or cut short. The file itself must be whole."""
    try:
        json.loads(store.read(_spare_of(name)))
    except (ValueError, FileNotFoundError):
        store.write(_spare_of(name), store.read(name).decode(), durable=False)


def _spare_of(name: str) -> str:
    return f"{name}.spare"


def _read(kind: type[M], migrated: Migration, store: Store, name: str) -> M:
    try:
        return kind.model_validate(migrated(json.loads(store.read(name)), store))
    except (ValueError, AttributeError, TypeError, LookupError, RecursionError, FileNotFoundError):
        remedy = "Restore it from a backup, or move its folder away."
        raise DamagedError(f"{store.path(name)}: is damaged. {remedy}") from None
