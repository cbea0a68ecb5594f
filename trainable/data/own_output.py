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
_MLFLOW_STORE = ("mlflow-artifacts", "mlflow.db")
_CACHE_ENTRY = f"{'[0-9a-f]' * 32}/[0-9a-f][0-9a-f]/*.safetensors"  # under a model's digest
RATE_PLOT = "find-lr.png"
PHOTO_SHEET = "photos.html"


def own_output_in(folder: Path, subfolders: Collection[str]) -> set[str]:
    """The names in a folder under which diffsweep has written, or may have."""
    names = {RATE_PLOT, PHOTO_SHEET}
    names.update(name for name in subfolders if _is_a_sweep(folder / name))
    if (folder / "mlflow.db").exists():
        names.update(_MLFLOW_STORE)
    if "cache" in subfolders and any((folder / "cache").glob(_CACHE_ENTRY)):
        names.add("cache")
    if _is_a_sweep(folder):
        names.update(_IN_A_SWEEP, _MANIFESTS)
    return names


def _is_a_sweep(folder: Path) -> bool:
    """Whether a folder holds a manifest. Its name is too common to go by, so this looks at how it begins."""
    for name in _MANIFESTS:
        with suppress(OSError), (folder / name).open("rb") as manifest:
            beginning = manifest.read(200)
            if b'"format_version"' in beginning and b'"id"' in beginning:
                return True
    return False
