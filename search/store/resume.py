"""Opening a sweep with what its folder holds already: nothing, or an earlier run to carry on."""

import math

from search.planning.plan import Plan, Settled
from search.store.bucket_store import store_at
from search.store.changes import incomparable
from search.store.files import RUN_IDS, TRIALS, Store
from search.store.manifest import ENDS_OF_A_SEARCH, Manifest, manifest_of, read_manifest
from search.store.records import Record, has_results
from search.store.results import Results
from search.store.weights import Candidate
from search.sweep_file.space import extremes, locate
from trainable.config import MEMORY_KEYS
from trainable.messages import UNFINISHED
from trainable.objective import LOSS, PICTURES


def settled_in(store: Store) -> Settled:
    """What an earlier run in this folder has fixed for good. Until a trial has a result, that is nothing."""
    manifest = read_manifest(store) if has_results(store) else None
    if manifest is None:
        return Settled()
    objective = PICTURES if manifest.objective.by_pictures else LOSS
    length_was_set = any(manifest.settings["search"].get(key) for key in ("max_images", "epochs"))
    return Settled(
        manifest.budget, manifest.revisions, manifest.kept_defaults, objective, length_was_set, manifest.loads_its_model
    )


def open_results(plan: Plan, last_winner: Candidate | None = None) -> Results:
    """Opens the plan's folder for a run. Call it with the driver's lock, once the plan's edits have been accepted.

    `last_winner` is that of the verdict which the folder holds, if that is final.
    """
    store = store_at(plan.folder)
    old, new = read_manifest(store), manifest_of(plan)
    if old and (has_results(store) or not any(incomparable(old, new))):
        results = Results.open(store)
        _carry_on(results, new, plan)
        results.manifest.last_winner = last_winner or old.last_winner
    else:  # any trials here ended before their first result, under settings that have since been mended
        store.remove(TRIALS)
        store.remove(RUN_IDS)
        results = Results(store, new, {})
    results.save_manifest()
    return results


def _carry_on(results: Results, new: Manifest, plan: Plan) -> None:
    old = results.manifest
    has_more_time = (plan.file.search.max_hours or math.inf) > (results.search.max_hours or math.inf)
    for before in list(results.records.values()):
        record = _under_the_new_judge(before, new)
        if record.recipe.start_from:  # whose copy moves with the sweep's folder
            recipe = record.recipe.model_copy(update={"start_from": plan.file.train.start_from})
            record = record.model_copy(update={"recipe": recipe})
        if has_more_time and _was_shortened(record, old):
            record = record.model_copy(update={"length": None, "trained_on_from": None})
        if _has_more_to_do(record, plan, after_failures=old.ending == "failures"):
            record = _reopened(record, plan, old.budget.max_images)
        if record != before:
            results.save(record)
    lasting = {"id": old.id, "seconds": old.seconds, "next_trial": old.next_trial, "watched": old.watched}
    results.manifest = new.model_copy(update=lasting)
    results.manifest.subject_fingerprint = new.subject_fingerprint or old.subject_fingerprint
    if not has_more_time:
        results.manifest.trial_length = old.trial_length
    if new.final_round == old.final_round:
        results.manifest.base_judgement = old.base_judgement
    if new.checkpoint_round == old.checkpoint_round:
        results.manifest.defender, results.manifest.assumptions = old.defender, old.assumptions
    tried = [record.recipe for record in results.searched]
    if 0 not in results.records:
        tried.insert(0, plan.recipe_with({}))
    results.manifest.planned_trials = plan.trials_after(tried)
    if plan.ends_by_itself and _stays_ended(old, results, has_more_time):
        results.manifest = results.manifest.model_copy(update=old.model_dump(include={"ending", "planned_trials"}))


def _was_shortened(record: Record, manifest: Manifest) -> bool:
    """Whether search.max_hours may be why a trial ended short of the whole length."""
    if manifest.shortened_to is None or record.length is None:
        return False
    return manifest.shortened_to <= record.length < manifest.budget.max_images


def _stays_ended(old: Manifest, results: Results, has_more_time: bool) -> bool:
    """Whether a search has ended, with the same space and trials as now. So an edit of the judge trains nothing."""
    if old.search_space != results.manifest.search_space or old.planned_trials != len(results.searched):
        return False
    was_short_of_time = old.ending == "no_time_for_more" or old.shortened_to is not None
    return old.ending in ENDS_OF_A_SEARCH and not (was_short_of_time and has_more_time)


def _under_the_new_judge(record: Record, manifest: Manifest) -> Record:
    """Leaves to be judged again whatever these settings wouldn't have given."""
    record = record.without_final_rounds(but=manifest.final_round)  # whose pictures are about to be replaced
    return record.model_copy(update={"not_judged": "", "checkpoint_round": manifest.checkpoint_round})


def _has_more_to_do(record: Record, plan: Plan, after_failures: bool) -> bool:
    if record.source:
        return False
    if record.status in ("failed", "out_of_memory"):  # what hit every trial was no fault of their recipes
        is_wanted = record.trial == 0 or locate(plan.file.space, record.recipe.model_dump()) is not None
        return after_failures and is_wanted
    length = record.length or plan.budget.max_images
    return record.status in UNFINISHED or (record.status == "completed" and record.images_seen < length)


def _reopened(record: Record, plan: Plan, earlier_length: int) -> Record:
    """A trial that is to train on, with the file's present ways of saving memory."""
    recipe = {key: getattr(plan.file.train, key) for key in MEMORY_KEYS if key not in extremes(plan.file.space)}
    if plan.budget.max_images != earlier_length:  # its warm-up has happened, and is no share of the new length
        recipe |= {"warmup_images": record.recipe.warmup_of(earlier_length), "warmup_share": 0.0}
    changes = {"status": "interrupted", "reason": "", "retries": 0, "recipe": record.recipe.model_copy(update=recipe)}
    return record.model_copy(update=changes)
