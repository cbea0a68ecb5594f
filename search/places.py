"""Where results go and inputs come from. A Ray job runs in a temporary copy of its folder, which changes both."""

import os
from pathlib import Path

from search.sweepfile.schema import check_name
from trainable.errors import InputError

MANIFEST = "sweep.json"


def in_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def is_temporary(path: Path) -> bool:
    """Whether it came in a job's upload."""
    return in_job() and "working_dir_files" in Path.cwd().parts and path.is_relative_to(Path.cwd())


def results_root(given: Path | None) -> Path:
    """Absolute, since workers change directory. In a job, relative paths start at the home folder."""
    default = Path("diffsweep-results" if in_job() else "results")
    typed = os.path.expanduser(given or default)  # noqa: PTH111 (Path's own raises on an unknown user)
    return ((Path.home() if in_job() else Path.cwd()) / typed).resolve()


def roots_to_read(given: Path | None) -> list[Path]:
    if given:
        return [results_root(given)]
    return list(dict.fromkeys([results_root(None), Path.home() / "diffsweep-results"]))


def find_sweep(name: str, given: Path | None) -> Path:
    """If both default places have the sweep, the one written to last."""
    roots = roots_to_read(given)
    try:
        found = [root / name for root in roots if (root / check_name(name) / MANIFEST).exists()]
    except ValueError:
        found = []
    if not found:
        known = sorted({manifest.parent.name for root in roots for manifest in root.glob(f"*/{MANIFEST}")})
        remedy = f"The sweeps there are {', '.join(known)}." if known else "Give --results if it is somewhere else."
        raise InputError(f"There is no sweep named {name!r} in {' or '.join(map(str, roots))}. {remedy}")
    return max(found, key=lambda folder: (folder / MANIFEST).stat().st_mtime)


def short(path: Path) -> str:
    """As the user would type it."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) and not in_job() else path)
