"""What several test files, and the benchmarks, share."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
