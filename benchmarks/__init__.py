"""Measurements. Each module is one command; docs/performance.md has the current figures."""

from tests.isolation import isolate

isolate()
