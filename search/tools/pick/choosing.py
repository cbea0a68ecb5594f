"""Storing a person's choice, and bringing best/, the table, the report and MLflow up to it."""

from collections.abc import Iterator
from contextlib import contextmanager

from search.output.best import require_weights
from search.output.export import chosen_record
from search.output.mlflow.tracker import check_tracking_uri
from search.output.publishing import publish
from search.store.files import Store
from search.store.locking import sole_driver
from search.store.manifest import read_manifest
from search.store.records import Record
from search.store.results import Results
from search.store.votes import Pick, Votes
from search.verdict.decision import Verdict, decide
from trainable.errors import InputError
from trainable.messages import UNFINISHED


@contextmanager
def for_a_change(store: Store) -> Iterator[Results]:
    """A sweep as it stands now, which no run can change during the block."""
    check_tracking_uri()
    manifest = read_manifest(store)
    with sole_driver(store, is_patient=bool(manifest and manifest.watched)):
        yield Results.open(store)


def pick_by_number(store: Store, trial: int) -> tuple[Results, Verdict]:
    """Makes this trial the winner."""
    with for_a_change(store) as results:
        verdict = decide(results)
        record = chosen_record(results, verdict, trial)
        if record.status in UNFINISHED:
            raise InputError(f"Trial {trial} hasn't ended. Run the sweep again first.")
        if record.value is None:
            why = record.reason or f"It couldn't be judged: {record.not_judged or 'run the sweep again first'}."
            raise InputError(f"Trial {trial} has no result, and so can't win. {why}")
        require_weights(results, verdict, record)
        results.votes.pick = pick_of(results, record, by_vote=False)
        results.save_votes()
        return results, publish(results)


def pick_of(results: Results, record: Record, by_vote: bool) -> Pick:
    """A choice of the weights that stand for a trial just now. They are copied to where nothing will change them."""
    return Pick(weights=record.weights, strength=record.strength, by_vote=by_vote).held(results.store)


def hand_the_choice_back(store: Store) -> tuple[Results, Verdict]:
    """Lets the judge decide again. Any later vote starts anew."""
    with for_a_change(store) as results:
        results.votes = Votes(withdrawn=[*results.votes.withdrawn, *results.votes.cast])
        results.save_votes()
        return results, publish(results)
