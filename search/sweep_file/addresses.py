"""Refusing an address such as ftp://host/x where a path is wanted, lest it be taken for a relative one."""

import re

from trainable.errors import redact
from trainable.windows import with_slashes

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):/+")  # a Path has already made one slash of the two


def address_fault(name: object) -> str | None:
    """A message that says that this name is an address, or None if it isn't one."""
    text = with_slashes(name)
    found = _SCHEME.match(text)
    if not found:
        return None
    scheme, rest = found[1], text[found.end() :]
    return redact(f"{scheme}://{rest} is an address, and this takes a path on this machine.")
