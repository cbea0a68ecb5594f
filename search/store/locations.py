"""Where results go, and finding a sweep there."""

import os
from pathlib import Path

from search.planning.ray_job import in_job
from search.store.bucket_store import store_at
from search.store.files import MANIFEST, TRIALS, Store
from search.store.manifest import read_manifest
from search.sweep_file.addresses import address_fault
from search.sweep_file.schema import check_name
from trainable.errors import InputError
from trainable.formats.buckets import address_of, mirror_of


def results_root(given: Path | None) -> Path:
    """The absolute folder that a run writes to. In a Ray job, a relative path starts at the home folder."""
    if mirror := mirror_of(given):
        return mirror
    if fault := address_fault(given):
        raise InputError(f"--results: {fault} It may also be like s3://bucket/folder or gs://bucket/folder.")
    if not given and _is_in_a_sweeps_folder():  # where a report's commands are typed
        return Path.cwd().parent
    default = Path("diffsweep-results" if in_job() else "results")
    typed = os.path.expanduser(given or default)  # noqa: PTH111 (Path's own raises on an unknown user)
    return ((Path.home() if in_job() else Path.cwd()) / typed).resolve()


def roots_to_read(given: Path | None) -> list[Path]:
    """The folders in which a sweep is looked for: the given one, or else both default ones."""
    if given:
        return [results_root(given)]
    return list(dict.fromkeys([results_root(None), Path.home() / "diffsweep-results"]))


def find_sweep(name: str, given: Path | None) -> Store:
    """The folder of the sweep with this name. If both default folders have one, it is the one written to last."""
    if _is_in_a_sweeps_folder() and not given:
        here = Store(Path.cwd())
        manifest = read_manifest(here)
        if manifest and manifest.name == name:  # whatever the folder has been renamed to
            return here
    roots = roots_to_read(given)
    try:
        found = [root / name for root in roots if store_at(root / check_name(name)).find(f"{MANIFEST}*")]
    except ValueError:
        found = []
    if not found:
        known = sorted({folder.name for root in roots for folder in sweeps_in(root)})
        if Path(name).stem in known:
            raise InputError(f"This command takes the sweep's name, and not its file: write {Path(name).stem}.")
        remedy = f"The sweeps there are {', '.join(known)}." if known else "Give --results if it is somewhere else."
        raise InputError(f"There is no sweep named {name!r} in {' or '.join(map(str, roots))}. {remedy}")
    return store_at(found[0] if len(found) == 1 else max(found, key=lambda folder: folder.stat().st_mtime))


def _is_in_a_sweeps_folder() -> bool:
    return not in_job() and Path(MANIFEST).is_file() and Path(TRIALS).is_dir()


def sweeps_in(root: Path) -> set[Path]:
    """The folder of each sweep in these results."""
    return {(root / name).parent for name in store_at(root).find(f"*/{MANIFEST}*")}


def short(path: Path) -> str:
    """A path as the user would type it."""
    if address := address_of(path):
        return address
    if path.is_relative_to(Path.cwd()) and not in_job():
        return str(path.relative_to(Path.cwd()))
    return str(path)
