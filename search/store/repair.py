"""Mending a sweep's folder before it runs: what was lost is derived again, or is left to be trained or drawn again."""

import uuid
from collections.abc import Iterator

from search.planning.final_round import FINAL_ROUND
from search.planning.plan import Plan
from search.store.backup_copies import restore_the_spare
from search.store.files import BASE, DAMAGED, PREVIOUS, TRIALS, VOTES, trial_folder
from search.store.locations import short
from search.store.records import RECORD, Record
from search.store.results import Results
from search.store.votes import Votes
from search.store.weights import Candidate
from trainable.data.example import one_piece_of_each
from trainable.formats.files import LONGEST_PAUSE_IN_A_WRITE, remove_abandoned_writes
from trainable.messages import CHECKPOINT_FILE, PHOTOS_AT_FULL_SIZE


def repair(results: Results, plan: Plan) -> list[str]:
    """Mends what it can, and returns a line for each repair. Call it with the driver's lock."""
    remove_abandoned_writes(results.folder)
    for shared in (".", "cache/**"):  # where another sweep may be writing just now
        remove_abandoned_writes(results.folder.parent, shared, LONGEST_PAUSE_IN_A_WRITE)
    lines = [*_votes(results), *_records(results, plan), *_protected_weights(results)]
    lines += [*_checkpoints(results), *_pictures(results, plan)]
    _restore_spare_copies(results)
    results.damage.clear()
    results.save_manifest()
    return lines


def from_the_start(results: Results, record: Record, may_be_pruned: bool = False) -> None:
    """Leaves a trial to be trained anew."""
    results.store.remove(f"{record.folder}/{CHECKPOINT_FILE}")
    kept = record.model_dump(include={"trial", "recipe", "repeat_of", "length", "trained_on_from"})
    results.save(Record(**kept, status="interrupted", is_retrained=bool(record.evaluations) and not may_be_pruned))


def _votes(results: Results) -> Iterator[str]:
    if line := results.damage.pop(VOTES, None):
        if results.votes != Votes():  # from the spare copy
            results.save_votes()
        yield line


def _records(results: Results, plan: Plan) -> Iterator[str]:
    store, manifest = results.store, results.manifest
    for name in list(results.damage):
        number = int(name.split("/")[1]) if name.startswith(TRIALS) else None
        if number is None or number in results.records:
            if number is not None:
                results.save(results.records[number])
            yield f"{short(store.path(name))} was damaged or gone, and is restored from its spare copy."
        else:
            aside = f"{DAMAGED}/{number:04}-{uuid.uuid4().hex[:4]}"
            store.move(name, aside)
            manifest.next_trial = max(manifest.next_trial, number + 1)
            where = short(store.path(aside))
            yield f"Trial {number} has no readable {RECORD}, so it is replaced. Its files are in {where}."
    if 0 not in results.records and (results.records or manifest.next_trial) and not manifest.ranks_files:
        results.save(Record(trial=0, recipe=plan.recipe_with({}), status="interrupted"))
        results.records = dict(sorted(results.records.items()))
        yield f"{short(store.path(trial_folder(0)))} is gone, so the baseline is trained again."


def _restore_spare_copies(results: Results) -> None:
    """Restores the lost spare copies of the records and the votes. The manifest's is written with every repair."""
    for record in results.records.values():
        restore_the_spare(results.store, f"{record.folder}/{RECORD}")
    if results.votes != Votes():
        restore_the_spare(results.store, VOTES)


def _protected_weights(results: Results) -> Iterator[str]:
    """A held copy and its trial's own file each restore the other."""
    store = results.store

    def mended(candidate: Candidate) -> Candidate | None:
        weights, record = candidate.weights, results.records.get(candidate.weights.trial)
        copies = [weights.file]
        if record and weights.images in record.saved and record.weights_at(weights.images).is_same_as(weights):
            copies.append(record.weights_at(weights.images).file)
        whole = [name for name in copies if store.has_whole_tensors(name)]
        for name in copies:
            if whole and name not in whole:
                store.write_a_copy(store.file(whole[0]), name)
        return candidate if whole else None

    pick = results.votes.pick
    results.replace_protected(mended)
    if pick and results.votes.pick is None:
        yield (
            f"The weights that you chose, of trial {pick.weights.trial}, are damaged or gone, so the judge decides. "
            f"If best/ had them, they stay in {PREVIOUS}/."
        )


def _checkpoints(results: Results) -> Iterator[str]:
    for record in list(results.records.values()):
        store, name = results.store, f"{record.folder}/{CHECKPOINT_FILE}"
        should_have_one = record.status == "interrupted" and (record.evaluations or store.exists(name))
        if should_have_one and not store.has_whole_tensors(name):
            from_the_start(results, record, may_be_pruned=record.is_foreign and not record.is_retrained)
            if record.is_foreign:
                yield f"Trial {record.trial} starts again from its first step, since another trainer can't be resumed."
            else:
                yield f"The checkpoint of trial {record.trial} is damaged or gone, so it is trained from the start."


def _pictures(results: Results, plan: Plan) -> Iterator[str]:
    manifest = results.manifest
    if not manifest.sample_prompts or not manifest.loads_its_model:
        return
    for record in list(results.records.values()):
        heats = [judgements for name, judgements in record.rounds.items() if name.startswith(FINAL_ROUND)]
        if not all(results.samples(record, judgement) for heat in heats for judgement in heat):
            results.save(record.without_final_rounds())
            yield f"A sample of trial {record.trial} is damaged or gone, and is drawn again if it is a finalist."
    if manifest.base_judgement:
        first_few = min(PHOTOS_AT_FULL_SIZE, len(one_piece_of_each(plan.dataset.training)))
        has_photos = len(results.photos()) >= max(first_few, len(manifest.base_judgement.photos))
        has_the_subject = not results.shows_a_subject or len(results.subjects_found()) == len(results.photos())
        if not (has_photos and has_the_subject and results.samples(None)):
            manifest.base_judgement = None
            yield f"A picture in {short(results.store.path(BASE))} is damaged or gone, and is drawn again."
