"""A running sweep's bookkeeping: which trials wait, what becomes of each reply, and when to give up."""

from contextlib import suppress
from typing import Protocol

from search.config.plan import Plan
from search.config.space import Values
from search.runner.clock import Clock
from search.store.records import Record, Results
from search.store.repair import from_the_start
from search.strategy.finalists import missing_inspections, spare_weights
from search.strategy.repeats import next_repeat
from search.strategy.verdict import Verdict, judge
from trainable.config import Recipe
from trainable.errors import SweepError
from trainable.messages import CHECKPOINT_FILE, UNFINISHED, Failure, Inspect, Inspection, Progress

MAX_RETRIES = 2
_FAILURES_IN_A_ROW = 3


class Observer(Protocol):
    """Whatever shows a sweep as it runs."""

    def say(self, line: str) -> None: ...

    def changed(self, record: Record) -> None: ...

    def advance(self, images_seen: dict[int, int]) -> None:
        """How far each running trial has come, between its checkpoints."""


class Sweep:
    def __init__(self, plan: Plan, results: Results, observer: Observer) -> None:
        self.plan, self.results, self.observer = plan, results, observer
        self.search = plan.file.search
        self.clock = Clock(plan, results, observer.say)
        self.failures: list[Record] = []
        self._retrained: set[int] = set()
        self._judged: tuple[int, Verdict] | None = None

    @property
    def records(self) -> list[Record]:
        return list(self.results.records.values())

    @property
    def verdict(self) -> Verdict:
        if self._judged is None or self._judged[0] != self.results.revision:
            self._judged = self.results.revision, judge(self.results)
        return self._judged[1]

    @property
    def trials_left(self) -> int:
        """An upper bound: it counts repeats that may not be needed."""
        ended = sum(record.status not in UNFINISHED for record in self.results.searched)
        planned = self.results.manifest.planned_trials
        repeated = sum(each.status not in UNFINISHED for each in self.records) - ended
        return max(0, planned - ended) + max(0, self.search.repeats_of(planned) - repeated)

    @property
    def wants_a_recipe(self) -> bool:
        return not self.clock.is_spent and len(self.results.searched) < self.results.manifest.planned_trials

    @property
    def next_number(self) -> int:
        return max(self.results.manifest.next_trial, max(self.results.records, default=-1) + 1)

    def has_training_left(self) -> bool:
        return any(each.status == "running" for each in self.records) or self.wants_a_recipe or bool(self.waiting())

    def waiting(self) -> Record | None:
        """A trial that needs no searcher: the baseline, an unfinished one, or a repeat once the search is over."""
        if self.clock.is_spent:
            return None
        if not self.records:
            return self.new_trial({})
        if interrupted := [record for record in self.records if record.status == "interrupted"]:
            return interrupted[0]
        if not self.search.confirm or self.wants_a_recipe:
            return None
        if any(record.status == "running" for record in self.results.searched):
            return None
        repeat = next_repeat(self.verdict, self.search)
        return self._record(*repeat) if repeat else None

    def new_trial(self, values: Values) -> Record:
        return self._record(self.plan.recipe_with(values))

    def retrain_lost_weights(self) -> bool:
        """Only those that are needed: the winner's, and any that have yet to draw their samples."""
        winner, inspections = self.verdict.winner, missing_inspections(self.plan, self.results, self.verdict)
        needed = {each.trial: each for each in [winner and winner.first, *(each for each, _ in inspections)] if each}
        lost = [
            each for each in needed.values() if each.trial not in self._retrained and not self.results.has_weights(each)
        ]
        if self.clock.is_spent:
            return False
        for record in lost:
            self.observer.say(f"The weights of trial {record.trial} are damaged or gone, so it is trained again.")
            self._retrained.add(record.trial)
            from_the_start(self.results, record)
        return bool(lost)

    def end_the_search(self) -> None:
        self.observer.say("The searcher has no new recipe to suggest.")
        self.clock.end_the_search()
        self.clock.note()

    def start(self, record: Record) -> None:
        self._update(record, status="running", reason="", inspection=None)

    def report(self, trial: int, reply: Progress | Failure, pruned_because: str | None = None) -> bool:
        """Records a worker's reply, with the scheduler's view of it, and says whether the trial goes on."""
        before = self.results.records[trial]
        if isinstance(reply, Failure):
            self._fail(before, reply)
            return False
        record = before.model_copy(update=dict(reply))
        if record.status == "running" and pruned_because and record.may_be_pruned:
            record.status, record.reason = "pruned", pruned_because
        elif record.status == "running" and self.clock.stops(record):
            record.status, record.reason = "interrupted", "The sweep reached search.max_hours."
        if record.status != "running":
            self.failures.clear()
        return self._update(record).status == "running"

    def prune(self, record: Record, reason: str) -> None:
        self._update(record, status="pruned", reason=reason)

    def inspected(self, record: Record | None, job: Inspect, inspection: Inspection) -> None:
        """With no record, it is the base model's."""
        self.results.manifest.sample_prompts = list(job.prompts)
        if record is None:
            self.results.manifest.base_inspection = inspection
        self.results.save_manifest()
        if record:
            self.results.save(record.model_copy(update={"inspection": inspection}))

    def advance(self, images_seen: dict[int, int], slots: int) -> None:
        self.clock.advance(images_seen, slots)
        self.observer.advance(images_seen)

    def interrupt(self) -> None:
        for record in self.records:
            if record.status == "running":
                interrupted = self.results.records[record.trial] = record.model_copy(update={"status": "interrupted"})
                with suppress(OSError):  # on a full disk; readers take a driverless `running` for this anyway
                    self._update(interrupted)

    def _record(self, recipe: Recipe, repeat_of: int | None = None) -> Record:
        return Record(trial=self.next_number, recipe=recipe, repeat_of=repeat_of)

    def _fail(self, record: Record, failure: Failure) -> None:
        store, error_file = self.results.store, f"{record.folder}/error.txt"
        if failure.traceback:
            store.write(error_file, failure.traceback)
        if failure.status == "lost" and record.retries < MAX_RETRIES:
            self._update(
                record,
                status="interrupted",
                reason=f"{failure.reason} It will go on from its checkpoint.",
                retries=record.retries + 1,
            )
            return
        status = "failed" if failure.status == "lost" else failure.status
        self.failures.append(self._update(record, status=status, reason=failure.reason))
        nothing_works = all(each.status in ("failed", "out_of_memory", *UNFINISHED) for each in self.records)
        in_a_row = _FAILURES_IN_A_ROW * self.plan.file.resources.trials_per_worker  # one crash fails a whole pack
        if len(self.failures) >= min(in_a_row, self.plan.trials) and (
            nothing_works or all(each.status == "failed" for each in self.failures[-in_a_row:])
        ):
            self.results.manifest.halted = failure.reason
            self.results.save_manifest()
            details = f" The traceback is in {store.path(error_file)}." if failure.traceback else ""
            raise SweepError(
                f"The last {len(self.failures)} trials all failed: "
                f"{failure.reason}{details} Once that is mended, the same command tries them again."
            )

    def _update(self, record: Record, **changes: object) -> Record:
        record = record.model_copy(update=changes)
        self.results.save(record)
        self.clock.note()
        # A single recipe keeps its checkpoint, since its budget may be raised.
        keeps_checkpoint = self.search.keep_checkpoints or not self.plan.file.space
        if record.status in ("completed", "pruned", "diverged") and not keeps_checkpoint:
            self.results.store.remove(f"{record.folder}/{CHECKPOINT_FILE}")
        self.observer.changed(record)
        if record.status not in UNFINISHED and self.search.losers_kept(record.recipe.method_spec) is not None:
            for spare in spare_weights(self.results, self.verdict):
                self.results.store.remove(spare.weights)
        return record
