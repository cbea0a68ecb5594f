"""A Ray job runs in a temporary copy of its folder, which changes where inputs come from and results go."""

import os
from pathlib import Path


def in_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def is_temporary(path: Path) -> bool:
    """Whether a path came in a job's upload, and so is deleted with it."""
    return in_job() and "working_dir_files" in Path.cwd().parts and path.is_relative_to(Path.cwd())
