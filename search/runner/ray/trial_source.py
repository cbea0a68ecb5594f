"""Where Tune gets its trials: the sweep's past ones first, and then one whenever a slot is free."""

import copy
from typing import Any

import ray
from ray.tune import Experiment
from ray.tune.experiment import Trial
from ray.tune.logger import LoggerCallback
from ray.tune.search import SearchAlgorithm, Searcher

from search.config.space import extremes
from search.runner.ray.slots import Slots
from search.runner.sweep import MAX_RETRIES, Sweep
from search.store.records import Record
from search.strategy.tune.choices import RecipeSearcher, make_searcher
from search.strategy.tune_results import Result, as_results
from trainable.messages import UNFINISHED


class TrialSource(SearchAlgorithm):
    """A Tune trial's id is its record's number. Its past is told to the searcher and the loggers, not trained again."""

    searcher: RecipeSearcher

    def __init__(
        self, sweep: Sweep, slots: Slots, own: Searcher | SearchAlgorithm | None, loggers: list[LoggerCallback]
    ) -> None:
        self.sweep, self.slots, self.own, self.loggers = sweep, slots, own, loggers
        self.past = [record for record in sweep.records if record.status not in UNFINISHED]
        self.live: list[Trial] = []
        self.error: Exception | None = None  # from the scheduler, where Tune would have turned it into its own

    @property
    def total_samples(self) -> int:
        return len(self.past) + self.sweep.trials_left

    def add_configurations(self, experiments: list[Experiment]) -> None:
        [experiment] = experiments
        self.spec = experiment.spec
        self.searcher = make_searcher(self.sweep.plan, self.own, experiment, len(self.sweep.records))

    def is_finished(self) -> bool:
        if self.error:
            raise self.error
        self.has_room()
        for trial in self.live:
            if self.slots.has_stopped(int(trial.trial_id)) and trial.temporary_state.ray_actor:
                ray.kill(trial.temporary_state.ray_actor)  # Tune starts the trial again
        return not self.past and not self.sweep.has_training_left()

    def next_trial(self) -> Trial | None:
        if self.past:
            return self._trial(self.past.pop(0))
        if not self.has_room() or not (record := self.sweep.waiting() or self._suggested()):
            return None
        self.sweep.start(record)
        self.live.append(self._trial(record))
        return self.live[-1]

    def has_room(self) -> bool:
        self.live = [trial for trial in self.live if not trial.is_finished()]
        return self.slots.has_room({int(trial.trial_id) for trial in self.live if trial.status != Trial.PAUSED})

    def on_trial_result(self, trial_id: str, result: Result) -> None:
        if self._is_searched(trial_id):
            self.searcher.on_trial_result(trial_id, result)

    def on_trial_complete(self, trial_id: str, result: Result | None = None, error: bool = False) -> None:
        if self._is_searched(trial_id):
            self.searcher.on_trial_complete(trial_id, result, error)

    def _is_searched(self, trial_id: str) -> bool:
        return self.sweep.results.records[int(trial_id)].repeat_of is None

    def _suggested(self) -> Record | None:
        values: Any = self.sweep.wants_a_recipe and self.searcher.suggest(_id(self.sweep.next_number))
        if values == Searcher.FINISHED:
            self.sweep.end_the_search()
        return self.sweep.new_trial(values) if isinstance(values, dict) else None

    def _trial(self, record: Record) -> Trial:
        config = record.recipe.model_dump()
        trial = Trial(
            self.spec["run"],
            config=config,
            trial_id=_id(record.trial),
            evaluated_params={key: config[key] for key in extremes(self.sweep.plan.file.space)},
            storage=self.spec["storage"],
            placement_group_factory=self.spec["resources_per_trial"],
            checkpoint_config=copy.copy(self.spec["checkpoint_config"]),
            max_failures=MAX_RETRIES - record.retries,
            trial_dirname_creator=_folder_name,
        )
        if record.repeat_of is None:
            self.searcher.add_trial(trial.trial_id, record.recipe, is_baseline=record.trial == 0)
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
            self.on_trial_result(trial.trial_id, result)
        trial.init_local_path()
        for logger in self.loggers:
            logger.log_trial_start(trial)
            for result in results:
                logger.log_trial_result(0, trial, result)
            logger.log_trial_end(trial)


def _id(trial: int) -> str:
    return f"{trial:04}"


def _folder_name(trial: Trial) -> str:
    return str(trial.trial_id)
