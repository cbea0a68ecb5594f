"""The guided search, as a Tune searcher."""

from ray.tune.search import Searcher

from search.store.results import Results
from search.strategy.attempts import Attempt
from search.strategy.proposals import Guide
from search.strategy.tune_results import Result
from search.sweep_file.space import Values


class GuidedSearch(Searcher):
    """Finds the learning rate first, changes one other key at a time, and then asks Optuna's TPE.

    It reads the sweep's records for each suggestion, so it keeps no state and has nothing to be told.
    """

    def __init__(self, guide: Guide, results: Results) -> None:
        super().__init__()
        self.guide, self.results = guide, results

    def suggest(self, trial_id: str) -> Values | str:
        """The values that the next trial changes in the baseline, or FINISHED."""
        attempts = [Attempt.of(record) for record in self.results.searched]
        values = self.guide.without_idle_keys(self.results).propose(attempts)
        return str(self.FINISHED) if values is None else values

    def on_trial_complete(self, trial_id: str, result: Result | None = None, error: bool = False) -> None:
        """Does nothing: the records have it."""
