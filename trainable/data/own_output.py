"""What diffsweep itself has written, wherever that lies. It is never taken for data."""

from collections.abc import Collection
from pathlib import Path

_MANIFESTS = ("sweep.json", "sweep.json.spare")
_IN_A_SWEEP = ("trials", "base", "best", "previous", "damaged", "tune", "inputs", "trials.csv", "report.html")
_IN_THE_RESULTS = ("cache", "mlflow-artifacts", "mlflow.db")
RATE_PLOT = "find-lr.png"


def own_output_in(folder: Path, subfolders: Collection[str]) -> set[str]:
    """The names in a folder under which diffsweep has written, or may have."""
    own = {name for name in subfolders if _is_a_sweep(folder / name)}
    has_a_plot = any((folder / name / RATE_PLOT).exists() for name in subfolders)
    if own or has_a_plot or (folder / "mlflow.db").exists():
        own.update(_IN_THE_RESULTS)
    if _is_a_sweep(folder):
        own.update(_IN_A_SWEEP, _MANIFESTS)
    return own | {RATE_PLOT}


def _is_a_sweep(folder: Path) -> bool:
    """Its manifest's name alone is too common to go by."""
    has_a_manifest = any((folder / name).is_file() for name in _MANIFESTS)
    return has_a_manifest and any((folder / name).exists() for name in (".lock", *_IN_A_SWEEP))
