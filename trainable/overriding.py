"""Changing for a moment what a library calls, where it has no argument for what we need."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def overridden(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Inside it, this attribute of an object or a module has that value."""
    was_its_own = name in vars(owner)  # and not its class's
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if was_its_own:
            setattr(owner, name, before)
        else:
            delattr(owner, name)
