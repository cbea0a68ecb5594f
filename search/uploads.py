"""Inputs that came in a job's upload are copied into the results, where they outlive it and every node sees them."""

import shutil
from pathlib import Path

from search import places
from search.preflight import Plan, plan_from
from search.sweepfile.paths import with_paths
from trainable.files import digest


def keep_uploads(plan: Plan) -> Plan:
    store = plan.folder / "inputs" / digest(plan.model.fingerprint, plan.dataset.fingerprint)[:8]

    def kept(key: str, name: str) -> str:
        upload = Path(name)
        if not (upload.exists() and places.is_temporary(upload)):
            return name
        copy = store / upload.relative_to(Path.cwd())
        copy.parent.mkdir(parents=True, exist_ok=True)
        if upload.is_dir():
            shutil.copytree(upload, copy, dirs_exist_ok=True)
        else:
            shutil.copy(upload, copy)
        return str(copy)

    file = with_paths(plan.file, kept)
    return plan if file == plan.file else plan_from(file, plan.folder.parent)
