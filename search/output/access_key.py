"""The secret in the links that `pick` and `ui` print. Loopback is open to every user of a machine, and this isn't."""

import hmac
import os
import secrets

from filelock import FileLock

from trainable.formats.files import cache_home

_FILE = "diffsweep-access-key"
_OWNER_ALONE = 0o600


def key_for(purpose: str) -> str:
    """This user's secret for one server. It is the same at each start, so that an open tab or a bookmark carries on."""
    return hmac.new(_users_key(), purpose.encode(), "sha256").hexdigest()[:32]


def is_the_key(given: str, key: str) -> bool:
    """Compares in a time that tells nothing of the key."""
    return secrets.compare_digest(given.encode(), key.encode())


def _users_key() -> bytes:
    path = cache_home() / _FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists() or not path.stat().st_size:
            with open(path, "wb", opener=lambda name, flags: os.open(name, flags, _OWNER_ALONE)) as file:
                file.write(secrets.token_bytes(32))
        return path.read_bytes()
