"""Opening a plan's results folder: a new sweep, or an old one to carry on."""

import shutil

from search.edits import incomparable
from search.manifest import manifest_of
from search.preflight import Plan
from search.records import RUN_IDS, UNFINISHED, Manifest, Record, Results, has_results, read_manifest
from search.space import extremes, locate
from trainable.config import MEMORY_KEYS


def open_results(plan: Plan) -> Results:
    """Call it with the driver's lock, once the plan's edits have been accepted."""
    old, new = read_manifest(plan.folder), manifest_of(plan)
    if old and (has_results(plan.folder) or not any(incomparable(old, new))):
        results = Results.open(plan.folder)
        _carry_on(results, new, plan)
    else:  # any trials here ended before their first result, under settings that have since been mended
        shutil.rmtree(plan.folder / "trials", ignore_errors=True)
        (plan.folder / RUN_IDS).unlink(missing_ok=True)
        results = Results(plan.folder, new, {})
    results.save_manifest()
    return results


def _carry_on(results: Results, new: Manifest, plan: Plan) -> None:
    old = results.manifest
    same_samples = old.settings["samples"] == new.settings["samples"]
    memory = {key: getattr(plan.file.train, key) for key in MEMORY_KEYS if key not in extremes(plan.file.space)}
    for record in list(results.records.values()):
        if _has_more_to_do(record, plan, bool(old.halted)):
            fresh = {"status": "interrupted", "reason": "", "retries": 0, "inspection": None}
            results.save(record.model_copy(update=fresh | {"recipe": record.recipe.model_copy(update=memory)}))
        elif record.inspection and not same_samples:
            results.save(record.model_copy(update={"inspection": None}))
    kept = ["id", "seconds", *(["sample_prompts", "base_inspection"] if same_samples else [])]
    results.manifest = new.model_copy(update={key: getattr(old, key) for key in kept})


def _has_more_to_do(record: Record, plan: Plan, halted: bool) -> bool:
    if record.status in ("failed", "out_of_memory"):  # what hit every trial was no fault of their recipes
        return halted and (record.trial == 0 or locate(plan.file.space, record.recipe.model_dump()) is not None)
    return record.status in UNFINISHED or (record.status == "completed" and record.images_seen < plan.budget.max_images)
