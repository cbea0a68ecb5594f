"""What diffsweep itself has written, wherever that lies. It is never taken for data."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_MANIFESTS = ("sweep.json", "sweep.json.spare")
_IN_A_SWEEP = (
    "trials",
    "base",
    "best",
    "previous",
    "held",
    "left-out",
    "damaged",
    "tune",
    "inputs",
    "trials.csv",
    "report.html",
)
_OF_MLFLOW = ("mlflow-artifacts", "mlflow.db")
RATE_PLOT = "find-lr.png"
PHOTO_SHEET = "photos.html"


def own_output_in(folder: Path, subfolders: Collection[str]) -> set[str]:
    """The names in a folder under which diffsweep has written, or may have."""
    own = {name for name in subfolders if _is_a_sweep(folder / name)}
    if (folder / "mlflow.db").exists():
        own.update(_OF_MLFLOW)
    if "cache" in subfolders and any((folder / "cache").glob("*/lock")):
        own.add("cache")
    if _is_a_sweep(folder):
        own.update(_IN_A_SWEEP, _MANIFESTS)
    return own | {RATE_PLOT, PHOTO_SHEET}


def _is_a_sweep(folder: Path) -> bool:
    """Its manifest's name is too common to go by, so this looks at how that begins."""
    for name in _MANIFESTS:
        with suppress(OSError), (folder / name).open("rb") as manifest:
            if b'"format_version"' in (start := manifest.read(200)) and b'"id"' in start:
                return True
    return False
