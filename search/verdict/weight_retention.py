"""`search.keep_weights`: which trials' weights may be deleted."""

from pathlib import Path

from search.planning.final_round import FINALISTS
from search.store.records import Record
from search.store.results import Results
from search.verdict.decision import Verdict
from trainable.messages import UNFINISHED


def surplus_weights(results: Results, verdict: Verdict) -> list[Record]:
    """The ended trials whose weights the verdict has no use for, beyond as many as the file keeps."""
    if not results.records:
        return []
    method = next(iter(results.records.values())).recipe.method_spec
    if (losers_kept := results.search.losers_kept(method)) is None:
        return []
    # A vetoed finalist's are among them, since an edit of `samples` would have it checked again.
    needed = {0, *verdict.confirmed, *verdict.final_records, *(each.weights.trial for each in results.protected)}
    needed.update(
        contender.trial for contender in (*verdict.finalists, *verdict.best_completed(results.search.confirm))
    )
    if verdict.overruled:  # a person's choice leaves the judge all its own finalists
        needed.update(contender.trial for contender in (verdict.overruled, *verdict.others[:FINALISTS]))
    needed.update(request.record.trial for request in verdict.to_judge)
    repeats_are_judged = results.objective.by_pictures or results.search.max_drift
    for record in results.records.values():
        if record.is_new_to_the_judge or (repeats_are_judged and record.repeat_of in verdict.confirmed):
            needed.add(record.trial)
        if record.source and (record.source.is_overwritten or not Path(record.source.path).exists()):
            needed.add(record.trial)  # ours is the only copy
    losers = [
        record for record in results.by_standing if record.status not in UNFINISHED and record.trial not in needed
    ]
    return losers[losers_kept:]
