"""An address such as s3://bucket/x would otherwise be taken for a relative path."""

import re

from trainable.errors import redact

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):/+")  # a Path has already made one slash of the two


def address_fault(name: object) -> str | None:
    if found := _SCHEME.match(str(name)):
        return redact(f"{found[1]}://{str(name)[found.end() :]} is an address, and this takes a path on this machine.")
    return None
