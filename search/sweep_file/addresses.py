"""An address such as s3://bucket/x would otherwise be taken for a relative path."""

import re

from trainable.errors import redact
from trainable.windows import with_slashes

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):/+")  # a Path has already made one slash of the two


def address_fault(name: object) -> str | None:
    if found := _SCHEME.match(text := with_slashes(name)):
        return redact(f"{found[1]}://{text[found.end() :]} is an address, and this takes a path on this machine.")
    return None
