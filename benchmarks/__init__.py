"""Measurements. Each module is one command; docs/performance.md has the current figures."""

import trainable  # noqa: F401  (before anything imports bitsandbytes)
from tests.support.isolation import isolate

isolate()
