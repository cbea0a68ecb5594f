"""Inputs in a Ray job's upload are copied into the results, where they outlive it and every node sees them."""

from dataclasses import replace
from pathlib import Path

from search.planning.plan import Plan, plan_from
from search.planning.ray_job import is_temporary
from search.store.bucket_store import store_at
from search.store.files import INPUTS
from search.sweep_file.paths import with_paths
from trainable.formats.files import digest


def keep_uploads(plan: Plan) -> Plan:
    """Copies any uploaded inputs, and returns the plan that reads the copies."""
    store, inputs = store_at(plan.folder), f"{INPUTS}/{digest(plan.model.fingerprint, plan.dataset.fingerprint)[:8]}"

    def kept(key: str, name: str) -> str:
        upload = Path(name)
        if not (upload.exists() and is_temporary(upload)):
            return name
        copy = f"{inputs}/{upload.relative_to(Path.cwd())}"
        store.copy_in(upload, copy)
        return str(store.path(copy))

    file = with_paths(plan.file, kept)
    settled = replace(plan.settled, budget=plan.budget, revisions=plan.revisions)
    if file == plan.file:
        return plan
    return replace(plan_from(file, plan.folder.parent, settled, plan.ranks_files), same_targets=plan.same_targets)
