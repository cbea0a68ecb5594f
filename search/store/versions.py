"""The version of the stored format, and reading a file of any version that has been released."""

import json
from typing import TypeVar

from pydantic import BaseModel

from search.store.files import Store
from trainable.errors import InputError

FORMAT_VERSION = 3  # each adds keys to the one before, whose defaults are what that format meant

M = TypeVar("M", bound=BaseModel)


class DamagedError(InputError):
    pass


def spare_of(name: str) -> str:
    return f"{name}.spare"


def write_stored(store: Store, name: str, text: str) -> None:
    """Twice, since nothing else could tell what a lost record held."""
    store.write(name, text)
    store.write(spare_of(name), text, durable=False)


def read_stored(kind: type[M], store: Store, name: str, damage: dict[str, str] | None = None) -> M:
    """`damage` is told if the spare copy had to be read."""
    try:
        return _read(kind, store, name)
    except DamagedError as error:
        try:
            stored = _read(kind, store, spare_of(name))
        except DamagedError:
            raise error from None
    if damage is not None:
        damage[name] = f"{store.path(name)} is damaged or gone, so its spare copy was read."
    return stored


def _read(kind: type[M], store: Store, name: str) -> M:
    path = store.path(name)
    try:
        stored = json.loads(store.read(name))
        if stored.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise InputError(
                f"{path}: was written by a newer diffsweep (format {stored['format_version']}). Upgrade to read it."
            )
        return kind.model_validate(stored)
    except (ValueError, AttributeError, TypeError, RecursionError, FileNotFoundError):
        raise DamagedError(f"{path}: is damaged. Restore it from a backup, or move its folder away.") from None
