"""Planning and opening a sweep with what its folder holds already: nothing, or an earlier run to carry on."""

from dataclasses import replace
from pathlib import Path

from search.config.paths import with_absolute_paths
from search.config.plan import Plan, Settled, plan_from
from search.config.reader import SweepFile
from search.config.space import extremes, locate
from search.store.bucket_store import store_at
from search.store.changes import incomparable
from search.store.earlier import best_recipes
from search.store.files import RUN_IDS, TRIALS
from search.store.manifest import Manifest, manifest_of, read_manifest
from search.store.records import Record, Results, has_results
from trainable.config import MEMORY_KEYS
from trainable.messages import UNFINISHED


def make_plan(file: SweepFile, root: Path) -> Plan:
    store = store_at(root / file.header.name)
    manifest = read_manifest(store) if has_results(store) else None
    settled = Settled(manifest.budget, manifest.revisions, manifest.parts_lookalikes) if manifest else Settled()
    plan = plan_from(with_absolute_paths(file), root, settled)
    return replace(plan, earlier=tuple(best_recipes(plan)))


def open_results(plan: Plan) -> Results:
    """Call it with the driver's lock, once the plan's edits have been accepted."""
    store = store_at(plan.folder)
    old, new = read_manifest(store), manifest_of(plan)
    if old and (has_results(store) or not any(incomparable(old, new))):
        results = Results.open(store)
        _carry_on(results, new, plan)
    else:  # any trials here ended before their first result, under settings that have since been mended
        store.remove(TRIALS)
        store.remove(RUN_IDS)
        results = Results(store, new, {})
    results.save_manifest()
    return results


def _carry_on(results: Results, new: Manifest, plan: Plan) -> None:
    old = results.manifest
    # Where pictures are judged, an edit that would change them has been refused.
    same_samples = plan.judging or old.settings["samples"] == new.settings["samples"]
    memory = {key: getattr(plan.file.train, key) for key in MEMORY_KEYS if key not in extremes(plan.file.space)}
    for record in list(results.records.values()):
        if _has_more_to_do(record, plan, bool(old.halted)):
            fresh = {"status": "interrupted", "reason": "", "retries": 0, "inspection": None}
            results.save(record.model_copy(update=fresh | {"recipe": record.recipe.model_copy(update=memory)}))
        elif record.inspection and not same_samples:
            results.save(record.model_copy(update={"inspection": None}))
    kept = [
        "id",
        "seconds",
        "next_trial",
        "keeps_all_weights",
        *(["sample_prompts", "base_inspection"] if same_samples else []),
    ]
    results.manifest = new.model_copy(update={key: getattr(old, key) for key in kept})
    baseline = [] if 0 in results.records else [plan.recipe_with({})]
    results.manifest.planned_trials = plan.trials_after([*baseline, *(record.recipe for record in results.searched)])


def _has_more_to_do(record: Record, plan: Plan, halted: bool) -> bool:
    if record.status in ("failed", "out_of_memory"):  # what hit every trial was no fault of their recipes
        return halted and (record.trial == 0 or locate(plan.file.space, record.recipe.model_dump()) is not None)
    return record.status in UNFINISHED or (record.status == "completed" and record.images_seen < plan.budget.max_images)
