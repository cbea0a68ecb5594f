"""Ray takes its settings from environment variables, and a caller of `search.run` may want theirs back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def variables(settings: dict[str, str]) -> Iterator[None]:
    """Sets these environment variables for the block, and then puts back what was there."""
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)
