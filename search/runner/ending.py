"""Why a sweep ended. No other code decides that."""

from typing import NamedTuple

from search.store.manifest import Ending
from search.store.results import Results
from trainable.messages import UNFINISHED


class Circumstances(NamedTuple):
    """What a run knows beyond its records."""

    is_hopeless: bool  # since several trials in a row have failed
    ran_out_of_time: bool  # so that a trial was stopped short
    searcher_has_run_out: bool
    trials_that_fit: int  # in search.max_hours, by the latest forecast
    has_concluded: bool  # whether a search that ends by itself has nothing running, and will start no other recipe
    has_more_to_try: bool  # though it has concluded


def why_it_ended(results: Results, run: Circumstances) -> Ending | None:
    """The reason, once there is one. A sweep that simply had all the trials that it asked for needs none."""
    manifest, searched = results.manifest, len(results.searched)
    if run.is_hopeless:
        return "failures"
    if run.ran_out_of_time:
        return "out_of_time"
    if manifest.ending:
        return manifest.ending
    if run.searcher_has_run_out:
        return "no_new_recipe"

    is_at_its_limit = searched >= manifest.planned_trials
    if run.has_concluded:
        if is_at_its_limit and searched < results.search.most_trials:
            return "no_new_recipe"
        if not run.has_more_to_try:
            return "nothing_to_gain"
        return "most_trials" if is_at_its_limit else "no_time_for_more"
    is_idle = not any(record.status in UNFINISHED for record in results.searched)
    has_no_time = run.trials_that_fit == searched and not is_at_its_limit
    return "no_time_for_more" if is_idle and has_no_time and not results.ends_by_itself else None
