"""Finding the length: once the search is over, a leader that is still improving trains on until it no longer is."""

from search.store.records import Record
from search.store.results import Results
from search.strategy.attempts import Attempt, best_of
from search.strategy.baseline_ceiling import is_at_the_ceiling
from trainable.messages import UNFINISHED


def leader_to_train_on(results: Results, longest: int) -> Record | None:
    """The best trial that has ended, if more images would be likely to help it. A rate that has decayed can't go on."""
    ended = {Attempt.of(record): record for record in results.searched if record.status not in UNFINISHED}
    if (leader := best_of(ended)) is None or is_at_the_ceiling(list(ended)):
        return None
    record = ended[leader]
    may_go_on = record.status == "completed" and record.recipe.lr_scheduler == "constant" and not record.trained_on_from
    return record if may_go_on and leader.is_improving and record.images_seen < longest else None


def after_diverging(before: Record, record: Record) -> Record:
    """The record of a trial that had ended well, and diverged when it was taken further."""
    return before.completed_here(f"It diverged when it trained on, and keeps what it had. {record.reason}")


def after_training_on(before: Record, record: Record, has_time: bool) -> Record:
    """The record of a trial that is training on, once it has replied. Going too far costs it nothing that it had."""
    if record.status == "diverged":
        return after_diverging(before, record)
    if record.images_seen == before.images_seen:  # a resumed trial repeats its last report
        return record
    trained_on = f"It trained on to {record.images_seen:,} images"
    if not Attempt.with_all_of(record).is_improving:
        return record.completed_here(f"{trained_on}, where it had stopped improving.")
    if record.status == "completed":
        return record.completed_here(f"{trained_on}, which is the limit.")
    return record if has_time else record.completed_here(f"{trained_on}, which was all that there was time for.")
