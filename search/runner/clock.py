"""A sweep's time: how much has gone, how much it still needs, and how many trials end inside search.max_hours."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from search.planning.plan import Plan
from search.store.records import Record
from search.store.results import Results
from search.strategy.forecast import Forecast
from trainable.phrases import duration

_FIRST_STEPS_SECONDS = 2
_MARGIN = 0.95  # of the time that is left, since a forecast errs


class Clock:
    """Keeps a running sweep's time and forecast in its manifest, and says what there is time for."""

    def __init__(self, plan: Plan, results: Results, say: Callable[[str], None]) -> None:
        self.plan, self.results, self.say = plan, results, say
        self.started = time.monotonic() - results.manifest.seconds
        self.limit = (plan.file.search.max_hours or math.inf) * 3600
        self.slots = 1
        self.images_seen: dict[int, int] = {}
        self.trials_that_fit = results.manifest.planned_trials
        self.first_seen: dict[int, tuple[float, int]] = {}  # when each trial was first seen moving, and where
        self.first_pace = 0.0  # seconds an image, before any checkpoint
        self.has_spoken = False
        self.has_stopped_a_trial = False  # that couldn't have reached its next checkpoint in time

    @property
    def seconds_to_spare(self) -> float:
        """What is left of search.max_hours."""
        return self.limit - (time.monotonic() - self.started)

    @property
    def is_spent(self) -> bool:
        """Whether all training must end."""
        return self.has_stopped_a_trial or self.seconds_to_spare < 0

    @property
    def trials_to_search(self) -> int:
        """How many trials the search will have had in the end, by the latest forecast."""
        return min(self.trials_that_fit, self.results.trials_to_search)

    def has_time_for(self, record: Record) -> bool:
        """Whether this trial can reach its next checkpoint, and leave the time that the final round needs."""
        if self.is_spent:
            return False
        forecast = self._forecast() if self.limit < math.inf else None
        if forecast is None:
            return True
        return forecast.seconds_to_the_next_checkpoint(record) + forecast.final_round_seconds <= self.seconds_to_spare

    def has_time_to_train_on(self, record: Record) -> bool:
        """Whether the leader can reach its next checkpoint, and leave the time for repeats that are as long."""
        forecast = self._forecast() if self.limit < math.inf else None
        if forecast is None:
            return True
        return not self.is_spent and forecast.seconds_to_train_on(record) <= _MARGIN * self.seconds_to_spare

    def settle_the_length(self, record: Record) -> None:
        """Stores the images that every trial has time for, once this first one has reached a checkpoint.

        A few shorter trials make better use of too little time than one whole one, which is only the baseline.
        """
        manifest = self.results.manifest
        if manifest.trial_length is None and self.plan.ends_by_itself and self.limit < math.inf:
            with_this_one = replace(self.results, records=self.results.records | {record.trial: record})
            forecast = Forecast(self.plan, with_this_one, self.first_pace, self.slots, self.images_seen)
            manifest.trial_length = forecast.length_within(_MARGIN * self.seconds_to_spare)
            if manifest.shortened_to:
                self.say(f"To fit a search in search.max_hours, trials end at {manifest.shortened_to:,} images.")

    def advance(self, images_seen: dict[int, int], slots: int) -> None:
        """Takes note of the running trials' steps. The first few give the first forecast."""
        self.images_seen, self.slots = images_seen, max(1, slots)
        now = time.monotonic()
        for trial, images in images_seen.items():
            if self.has_spoken or not images:
                continue
            then, images_then = self.first_seen.setdefault(trial, (now, images))
            if images > images_then and now - then > _FIRST_STEPS_SECONDS:
                self.first_pace = (now - then) / (images - images_then)
                self.update()

    def update(self) -> None:
        """Forecasts anew, and saves the manifest with that and with the time so far."""
        manifest = self.results.manifest
        if forecast := self._forecast():
            if self.limit < math.inf:
                self._fit_the_search(forecast)
            trials = self.trials_to_search
            if self.plan.ends_by_itself:
                trials = min(trials, max(self.plan.likely_trials, len(self.results.searched)))
            left = min(forecast.seconds_left(trials), max(0, self.seconds_to_spare))
            manifest.expected_end = time.time() + left
            if not self.has_spoken and self._is_training():
                self.has_spoken = True
                self.say(self._first_forecast(forecast, left))
        manifest.seconds = time.monotonic() - self.started
        self.results.save_manifest()

    def _fit_the_search(self, forecast: Forecast) -> None:
        """The search shrinks and grows with the forecast, until its last trial has ended."""
        manifest, searched = self.results.manifest, self.results.searched
        if manifest.ending or len(searched) >= manifest.planned_trials:
            return
        self.trials_that_fit = forecast.trials_within(_MARGIN * self.seconds_to_spare, manifest.planned_trials)

    def _is_training(self) -> bool:
        running = (record for record in self.results.searched if record.status == "running")
        return any(record.images_seen or self.images_seen.get(record.trial) for record in running)

    def _first_forecast(self, forecast: Forecast, left: float) -> str:
        planned = self.results.manifest.planned_trials
        line = f"Expect about {duration(left)} more. A full trial takes about {duration(forecast.full_trial_seconds)}."
        if self.plan.ends_by_itself:
            return line
        if forecast.full_trial_seconds > self.limit:
            return f"{line} That is over search.max_hours, so none will finish: raise it, or lower search.max_images."
        if self.trials_that_fit < planned:
            return f"{line} About {self.trials_that_fit} of the {planned} trials fit in search.max_hours."
        return line

    def _forecast(self) -> Forecast | None:
        if self.first_pace or self.results.has_trained:
            return Forecast(self.plan, self.results, self.first_pace, self.slots, self.images_seen)
        return None
