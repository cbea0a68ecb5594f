"""Inputs that may not last are copied into the results, where every node sees them.

Those are whatever came in a Ray job's upload, and the LoRA to start from, which is often another sweep's winner.
"""

from dataclasses import replace
from pathlib import Path, PurePosixPath

from search.planning.plan import Plan, plan_from
from search.planning.ray_job import is_temporary
from search.planning.starting_lora import START_KEY, read_the_start
from search.store.bucket_store import store_at
from search.store.files import INPUTS, Store
from search.sweep_file.paths import with_paths
from trainable.formats.experts import files_for
from trainable.formats.files import digest


def keep_inputs(plan: Plan) -> Plan:
    """Copies any such inputs, and returns the plan that reads the copies."""
    store, inputs = store_at(plan.folder), f"{INPUTS}/{digest(plan.model.fingerprint, plan.dataset.fingerprint)[:8]}"

    def kept(key: str, name: str) -> str:
        path = Path(name)
        if key == START_KEY and plan.start_digest:
            return str(_kept_start(store, plan, path))
        if not (path.exists() and is_temporary(path)):
            return name
        copy = f"{inputs}/{path.relative_to(Path.cwd())}"
        store.copy_in(path, copy)
        return str(store.path(copy))

    file = with_paths(plan.file, kept)
    settled = replace(plan.settled, budget=plan.budget, revisions=plan.revisions)
    if file == plan.file:
        return plan
    planned_again = plan_from(file, plan.folder.parent, settled, plan.checkpoints_from)
    return replace(planned_again, same_targets=plan.same_targets)


def _kept_start(store: Store, plan: Plan, path: Path) -> Path:
    """The copy is in our own layout, so it needs no other file beside it."""
    from trainable.formats.tensor_files import save_tensors  # imports torch

    plain_name = PurePosixPath(f"{INPUTS}/start-{plan.start_digest[:8]}.safetensors")
    copy = str(files_for(plain_name, len(plan.model.denoisers))[0])  # of two denoisers, the name must say one
    if not store.has_whole_tensors(copy):
        with store.writing(copy) as scratch:
            save_tensors(scratch, read_the_start(path, plan.model).weights)
    return store.file(copy)
