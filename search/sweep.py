"""The decisions of a sweep: what to train next, whether a trial goes on, and when to give up."""

import time
from collections.abc import Callable
from contextlib import suppress

from search.preflight import Plan
from search.proposals import propose
from search.records import UNFINISHED, Record, Results
from search.stopping import pruning_reason
from search.verdict import judge
from trainable.config import Recipe
from trainable.data.order import seed_of
from trainable.errors import SweepError
from trainable.events import Failure, Progress
from trainable.files import write_text
from trainable.jobs import CHECKPOINT_FILE, Train

MAX_RETRIES = 2
_FAILURES_IN_A_ROW = 3


class Sweep:
    def __init__(self, plan: Plan, results: Results, on_change: Callable[[Record], None]) -> None:
        self.plan, self.results, self.on_change = plan, results, on_change
        self.search = plan.file.search
        self.started = time.monotonic() - results.manifest.seconds
        self.failures: list[Record] = []

    @property
    def records(self) -> list[Record]:
        return list(self.results.records.values())

    @property
    def out_of_time(self) -> bool:
        return self.search.max_hours is not None and time.monotonic() - self.started > self.search.max_hours * 3600

    @property
    def trials_left(self) -> int:
        """An upper bound: it counts repeats that may not be needed."""
        ended = sum(record.status not in UNFINISHED for record in self.records if record.repeat_of is None)
        return max(0, self.plan.trials - ended) + self.search.confirm * self.search.confirm_seeds

    def has_training_left(self) -> bool:
        running = any(record.status == "running" for record in self.records)
        return running or (
            not self.out_of_time and (self._searched() < self.plan.trials or self._waiting() is not None)
        )

    def start_next(self) -> Record | None:
        """The next trial to hand to a worker, or None if there is none for now."""
        record = None if self.out_of_time else self._waiting() or self._new_trial()
        return record and self._update(record, status="running", reason="")

    def job(self, record: Record) -> Train:
        return Train(record.recipe, self.results.trial_folder(record.trial))

    def report(self, trial: int, reply: Progress | Failure) -> bool:
        """Records a worker's reply, and says whether the trial goes on."""
        before = self.results.records[trial]
        if isinstance(reply, Failure):
            self._fail(before, reply)
            return False
        record = before.model_copy(update=dict(reply))
        # A resumed trial repeats its last report, which may have been judged already.
        is_news = len(record.evaluations) > len(before.evaluations)
        if record.status == "running":
            if is_news and (reason := pruning_reason(record, self.records, self.plan.budget)):
                record.status, record.reason = "pruned", reason
            elif self.out_of_time:
                record.status, record.reason = "interrupted", "The sweep reached search.max_hours."
        if record.status != "running":
            self.failures.clear()
        return self._update(record).status == "running"

    def interrupt(self) -> None:
        for record in self.records:
            if record.status == "running":
                interrupted = self.results.records[record.trial] = record.model_copy(update={"status": "interrupted"})
                with suppress(OSError):  # on a full disk; readers take a driverless `running` for this anyway
                    self._update(interrupted)

    def _searched(self) -> int:
        return sum(record.repeat_of is None for record in self.records)

    def _waiting(self) -> Record | None:
        """An unfinished trial, or else a finalist's repeat once the search is over."""
        if interrupted := [record for record in self.records if record.status == "interrupted"]:
            return interrupted[0]
        searching = self._searched() < self.plan.trials or any(
            each.status == "running" and each.repeat_of is None for each in self.records
        )
        if searching or not self.search.confirm:
            return None
        ranking = [each for each in judge(self.results).ranking if each.first.status == "completed"]
        for finalist in sorted(ranking, key=lambda each: (each.first.score, each.first.trial))[: self.search.confirm]:
            if len(finalist.repeats) < self.search.confirm_seeds:
                seed = seed_of(self.search.seed, 1 + len(finalist.repeats))  # the same for each, so they stay paired
                return self._record(finalist.first.recipe.model_copy(update={"seed": seed}), finalist.first.trial)
        return None

    def _new_trial(self) -> Record | None:
        if self._searched() >= self.plan.trials:
            return None
        file = self.plan.file
        values = propose(file.space, file.train, self.search, self.records)
        return self._record(file.train.model_copy(update=values).resolved(self.search.seed))

    def _record(self, recipe: Recipe, repeat_of: int | None = None) -> Record:
        return Record(trial=max(self.results.records, default=-1) + 1, recipe=recipe, repeat_of=repeat_of)

    def _fail(self, record: Record, failure: Failure) -> None:
        if failure.traceback:
            write_text(self.results.trial_folder(record.trial) / "error.txt", failure.traceback)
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
        if len(self.failures) >= min(_FAILURES_IN_A_ROW, self.plan.trials) and (
            nothing_works or all(each.status == "failed" for each in self.failures[-_FAILURES_IN_A_ROW:])
        ):
            self.results.manifest.halted = failure.reason
            self.results.save_manifest()
            details = (
                f" The traceback is in {self.results.trial_folder(record.trial) / 'error.txt'}."
                if failure.traceback
                else ""
            )
            raise SweepError(
                f"The last {len(self.failures)} trials all failed: "
                f"{failure.reason}{details} Once that is mended, the same command tries them again."
            )

    def _update(self, record: Record, **changes: object) -> Record:
        record = record.model_copy(update=changes)
        self.results.save(record)
        self.results.manifest.seconds = time.monotonic() - self.started
        self.results.save_manifest()
        # A single recipe keeps its checkpoint, since its budget may be raised.
        keeps_checkpoint = self.search.keep_checkpoints or not self.plan.file.space
        if record.status in ("completed", "pruned", "diverged") and not keeps_checkpoint:
            (self.results.trial_folder(record.trial) / CHECKPOINT_FILE).unlink(missing_ok=True)
        self.on_change(record)
        return record
