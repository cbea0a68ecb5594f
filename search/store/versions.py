"""The version of the stored format, and reading a file of any version that has been released."""

import json
from typing import TypeVar

from pydantic import BaseModel

from search.store.files import Store
from trainable.errors import InputError

FORMAT_VERSION = 2  # it adds keys to format 1, whose defaults are what that format meant

M = TypeVar("M", bound=BaseModel)


def read_stored(kind: type[M], store: Store, name: str) -> M:
    path = store.path(name)
    try:
        stored = json.loads(store.read(name))
        if stored.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise InputError(
                f"{path}: was written by a newer diffsweep (format {stored['format_version']}). Upgrade to read it."
            )
        return kind.model_validate(stored)
    except (ValueError, AttributeError) as error:
        raise InputError(
            f"{path}: is damaged ({str(error).splitlines()[0]}). Restore it from a backup, or move its folder away."
        ) from None
