"""Where Tune gets its trials: the sweep's past ones first, and then one whenever a slot has room."""

import copy

from ray.tune import Experiment
from ray.tune.experiment import Trial
from ray.tune.logger import LoggerCallback
from ray.tune.search import SearchAlgorithm, Searcher

from search.runner.ray.slots import Slots
from search.runner.sweep import MAX_RETRIES, Sweep
from search.store.records import Record
from search.strategy.tune.choices import make_searcher
from search.strategy.tune_results import Result, as_results, trial_id
from search.sweep_file.space import extremes
from trainable.messages import UNFINISHED


class TrialSource(SearchAlgorithm):
    """The search algorithm that Tune is given. It makes a Tune trial of each record, and asks a searcher for more.

    A trial's past is told to the searcher and the loggers, and isn't trained again.
    """

    searcher: Searcher

    def __init__(
        self, sweep: Sweep, slots: Slots, own: Searcher | SearchAlgorithm | None, loggers: list[LoggerCallback]
    ) -> None:
        self.sweep, self.slots, self.own, self.loggers = sweep, slots, own, loggers
        self.past = [record for record in sweep.records if record.status not in UNFINISHED]
        self.started: list[Trial] = []
        self.error: BaseException | None = None  # that the supervisor is to raise, between two of Tune's steps

    @property
    def total_samples(self) -> int:
        """How many trials Tune should expect in all."""
        return len(self.past) + self.sweep.trials_left

    @property
    def running(self) -> list[Trial]:
        """The trials that need room in a slot."""
        return [trial for trial in self.started if not trial.is_finished() and trial.status != Trial.PAUSED]

    def has_room(self) -> bool:
        """Whether the slots can take another trial."""
        return len(self.running) < self.slots.capacity

    def is_finished(self) -> bool:
        """Whether Tune has been given every trial, and the sweep has no training left."""
        return not self.past and not self.sweep.has_training_left()

    def add_configurations(self, experiments: list[Experiment]) -> None:
        """Takes the experiment from Tune, and makes the searcher for it."""
        [experiment] = experiments
        self.spec = experiment.spec
        self.searcher = make_searcher(self.sweep.plan, self.sweep.results, self.own, experiment)

    def next_trial(self) -> Trial | None:
        """A past trial, or else one to start now, or None."""
        if self.past:
            return self._as_trial(self.past.pop(0))
        if not self.has_room() or not (record := self.sweep.waiting() or self._ask_the_searcher()):
            return None
        self.sweep.start(record)
        trial = self._as_trial(self.sweep.results.records[record.trial])
        self.started = [*(earlier for earlier in self.started if not earlier.is_finished()), trial]
        return trial

    def on_trial_result(self, trial_id: str, result: Result) -> None:
        """Passes a result on to the searcher, unless it is a repeat's."""
        if self._is_searched(trial_id):
            self.searcher.on_trial_result(trial_id, result)

    def stop_with(self, error: BaseException) -> None:
        """Has the experiment end with this error once Tune's present step is over, unless another came first."""
        self.error = self.error or error

    def on_trial_complete(self, trial_id: str, result: Result | None = None, error: bool = False) -> None:
        """Tells the searcher that a trial has ended, unless it is a repeat."""
        if self._is_searched(trial_id):
            self.searcher.on_trial_complete(trial_id, result, error)

    def _is_searched(self, trial_id: str) -> bool:
        return self.sweep.results.records[int(trial_id)].repeat_of is None

    def _ask_the_searcher(self) -> Record | None:
        if not self.sweep.wants_a_recipe:
            return None
        values = self.searcher.suggest(trial_id(self.sweep.next_number))
        if values == Searcher.FINISHED:
            self.sweep.end_the_search()
        return self.sweep.new_trial(values) if isinstance(values, dict) else None

    def _as_trial(self, record: Record) -> Trial:
        config = record.recipe.model_dump()
        trial = Trial(
            self.spec["run"],
            config=config,
            trial_id=trial_id(record.trial),
            evaluated_params={key: config[key] for key in extremes(self.sweep.plan.file.space)},
            storage=self.spec["storage"],
            placement_group_factory=self.spec["resources_per_trial"],
            checkpoint_config=copy.copy(self.spec["checkpoint_config"]),
            max_failures=MAX_RETRIES - record.retries,
            trial_dirname_creator=_folder_name,
        )
        if results := as_results(record):
            self._retell(trial, results)
        if record.status not in UNFINISHED:
            self.on_trial_complete(trial.trial_id, results[-1] if results else None)
            trial.set_status(Trial.TERMINATED)
        return trial

    def _retell(self, trial: Trial, results: list[Result]) -> None:
        for result in results:
            result |= {"trial_id": trial.trial_id, "config": trial.config, "done": result["status"] not in UNFINISHED}
            trial.update_last_result(result)
        trial.init_local_path()
        for logger in self.loggers:
            logger.log_trial_start(trial)
            for result in results:
                logger.log_trial_result(0, trial, result)
            logger.log_trial_end(trial)


def _folder_name(trial: Trial) -> str:
    return str(trial.trial_id)
