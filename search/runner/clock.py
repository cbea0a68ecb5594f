"""A sweep's time: how much has gone, how much it still needs, and the plan that ends inside search.max_hours."""

import math
import time
from collections.abc import Callable

from search.config.plan import Plan
from search.store.records import Record, Results
from search.strategy.forecast import Forecast
from trainable.messages import UNFINISHED
from trainable.phrases import duration

_FIRST_STEPS_SECONDS = 2
_MARGIN = 0.95  # of the time that is left, since a forecast errs


class Clock:
    def __init__(self, plan: Plan, results: Results, say: Callable[[str], None]) -> None:
        self.plan, self.results, self.say = plan, results, say
        self.started = time.monotonic() - results.manifest.seconds
        self.limit = (plan.file.search.max_hours or math.inf) * 3600
        self.wanted = results.manifest.planned_trials
        self.slots, self.images_seen = 1, dict[int, int]()
        self.first_steps: dict[int, tuple[float, int]] = {}  # when each trial was first seen moving, and where
        self.first_pace, self.has_spoken = 0.0, False

    @property
    def seconds_to_spare(self) -> float:
        return self.limit - (time.monotonic() - self.started)

    @property
    def is_spent(self) -> bool:
        return self.results.manifest.out_of_time or self.seconds_to_spare < 0

    def advance(self, images_seen: dict[int, int], slots: int) -> None:
        """Between checkpoints."""
        self.images_seen, self.slots, now = images_seen, max(1, slots), time.monotonic()
        for trial, images in images_seen.items() if not self.has_spoken else ():
            then, before = self.first_steps.setdefault(trial, (now, images)) if images else (now, 0)
            if images > before and now - then > _FIRST_STEPS_SECONDS and not self.has_spoken:
                self.first_pace = (now - then) / (images - before)
                self.note()

    def stops(self, record: Record) -> bool:
        """Whether this trial's next checkpoint would take the time that the samples need. If so, all training ends."""
        if self.limit < math.inf and (forecast := self._forecast()):
            needed = forecast.seconds_to_the_next_checkpoint(record) + forecast.finishing_seconds(
                len(self.results.searched)
            )
            self.results.manifest.out_of_time |= needed > self.seconds_to_spare
        return self.is_spent

    def note(self) -> None:
        """Brings the manifest up to date."""
        manifest = self.results.manifest
        if forecast := self._forecast():
            if self.limit < math.inf:
                self._fit(forecast)
            left = min(forecast.seconds_left(manifest.planned_trials), max(0, self.seconds_to_spare))
            manifest.expected_end = time.time() + left
            if not self.has_spoken and any(
                each.status == "running" and self._has_moved(each) for each in self.results.searched
            ):
                self.has_spoken = True
                self.say(self._first_forecast(forecast, left))
        manifest.seconds = time.monotonic() - self.started
        self.results.save_manifest()

    def end_the_search(self) -> None:
        self.wanted = self.results.manifest.planned_trials = len(self.results.searched)

    def _fit(self, forecast: Forecast) -> None:
        """The plan shrinks and grows with the forecast, until its last trial has ended."""
        manifest, searched = self.results.manifest, self.results.searched
        if len(searched) < self.wanted:
            manifest.planned_trials = forecast.trials_within(_MARGIN * self.seconds_to_spare, self.wanted)
            manifest.trials_given_up = self.wanted - manifest.planned_trials
            if manifest.planned_trials == len(searched) and not any(each.status in UNFINISHED for each in searched):
                self.end_the_search()

    def _has_moved(self, record: Record) -> bool:
        return bool(record.images_seen or self.images_seen.get(record.trial))

    def _first_forecast(self, forecast: Forecast, left: float) -> str:
        manifest = self.results.manifest
        line = f"Expect about {duration(left)} more. A full trial takes about {duration(forecast.full_trial_seconds)}."
        if forecast.full_trial_seconds > self.limit:
            return f"{line} That is over search.max_hours, so none will finish: raise it, or lower search.max_images."
        if manifest.trials_given_up:
            return f"{line} About {manifest.planned_trials} of the {self.wanted} trials fit in search.max_hours."
        return line

    def _forecast(self) -> Forecast | None:
        if self.first_pace or self.results.has_trained:
            return Forecast(self.plan, self.results, self.first_pace, self.slots, self.images_seen)
        return None
