"""What several test files, and the benchmarks, share."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SHORT_TEMP = None if sys.platform == "win32" else "/tmp"  # for Ray's sockets, which on Windows are no files
