"""A running sweep's bookkeeping: which trials wait, what becomes of each reply, and when to give up."""

from contextlib import suppress
from typing import Protocol

from search.planning.plan import Plan
from search.runner.clock import Clock
from search.runner.ending import Circumstances, why_it_ended
from search.store.files import TRAINERS_OUTPUT, TRIALS
from search.store.records import Record
from search.store.repair import from_the_start
from search.store.results import Results
from search.strategy.attempts import Attempt
from search.strategy.proposals import Guide
from search.strategy.pruning import Stop
from search.strategy.rate_walk import RATES_AT_ONCE
from search.strategy.training_on import after_diverging, after_training_on, leader_to_train_on
from search.sweep_file.space import Values
from search.verdict.decision import Verdict, decide
from search.verdict.rounds import to_judge_again
from search.verdict.weight_retention import surplus_weights
from trainable.errors import SweepError
from trainable.formats.files import is_whole_tensor_file, remove_abandoned_writes
from trainable.messages import CHECKPOINT_FILE, CHECKPOINTS_FOLDER, UNFINISHED, Failure, Progress, checkpoint_prefix

MAX_RETRIES = 2
_FAILURES_IN_A_ROW = 3


class Observer(Protocol):
    """Whatever shows a sweep as it runs."""

    def say(self, line: str) -> None:
        """Shows a line of text."""

    def show_progress(self, line: str) -> None:
        """Shows a line that the next such line makes obsolete."""

    def changed(self, record: Record) -> None:
        """Shows that a trial has started, reached a checkpoint or ended."""

    def advance(self, images_seen: dict[int, int]) -> None:
        """Shows how far each running trial has come, between its checkpoints."""


class Sweep:
    """A sweep while it runs. A runner asks it what to train, and hands it each reply to record."""

    def __init__(self, plan: Plan, results: Results, observer: Observer) -> None:
        self.plan, self.results, self.observer = plan, results, observer
        self.search = plan.file.search
        self.clock = Clock(plan, results, observer.say)
        self._latest_failures: list[Record] = []  # since a trial last ended in any other way
        self._retrained: set[int] = set()
        self._searcher_has_run_out = False
        self._verdict = Verdict()
        self._verdicts_revision = -1
        self._has_a_worthwhile_recipe = False
        self._guides_revision = -1
        self._may_train_on = self._leader_to_train_on()  # whose checkpoint is kept for that

    @property
    def records(self) -> list[Record]:
        """Every trial's record, in order."""
        return list(self.results.records.values())

    @property
    def verdict(self) -> Verdict:
        """The verdict on the records as they stand."""
        if self._verdicts_revision != self.results.revision:
            self._verdict, self._verdicts_revision = decide(self.results), self.results.revision
        return self._verdict

    @property
    def trials_left(self) -> int:
        """How many trials have yet to end, and could run side by side. It counts repeats that may not be needed."""
        ended = [record for record in self.records if record.status not in UNFINISHED]
        repeats = len([record for record in ended if record.repeat_of is not None])
        planned = self.clock.trials_to_search
        searching = max(0, planned - (len(ended) - repeats))
        if self.plan.ends_by_itself:
            searching = min(searching, 1 + RATES_AT_ONCE)
        return searching + max(0, self.search.repeats_of(planned) - repeats)

    @property
    def wants_a_recipe(self) -> bool:
        """Whether the search has room, time and a use for another trial just now."""
        has_room = not self.clock.is_spent and len(self.results.searched) < self.clock.trials_to_search
        return has_room and (not self.plan.ends_by_itself or self._is_anything_worth_trying())

    @property
    def next_number(self) -> int:
        """The number that the next new trial gets."""
        return max(self.results.manifest.next_trial, max(self.results.records, default=-1) + 1)

    def has_training_left(self) -> bool:
        """Whether any trial is running, or should be started."""
        is_running = any(record.status == "running" for record in self.records)
        return is_running or self.wants_a_recipe or self.waiting() is not None

    def waiting(self) -> Record | None:
        """A trial that needs no searcher: the baseline, an unfinished one, or a repeat once the search is over."""
        if self.clock.is_spent:
            return None
        if not self.records:
            return self.new_trial({})
        if interrupted := [record for record in self.records if record.status == "interrupted"]:
            return interrupted[0]
        is_searching = self.wants_a_recipe or any(record.status == "running" for record in self.results.searched)
        if not self.search.confirm or is_searching or self.results.may_search_on or not self.verdict.to_repeat:
            return None
        repeat = self.verdict.to_repeat[0]
        return Record(trial=self.next_number, recipe=repeat.recipe, repeat_of=repeat.of, length=repeat.length)

    def new_trial(self, values: Values) -> Record:
        """A record for the baseline with these values. It is stored only once it is started."""
        return Record(trial=self.next_number, recipe=self.plan.recipe_with(values))

    def start(self, record: Record) -> None:
        """Records that a trial is running. Its weights will change, so no final round holds any more."""
        if record.repeat_of is None and not record.is_retrained:
            self.results.challenge_the_winner()
        self.results.hold_the_protected_weights_of(record.trial)
        name = self.results.manifest.checkpoint_round
        self._save(record.without_final_rounds(), status="running", reason="", checkpoint_round=name, not_judged="")

    def report(self, trial: int, reply: Progress | Failure, stop: Stop | None = None) -> None:
        """Records a worker's reply, and the scheduler's view of it. The record's status then says if it goes on."""
        before = self.results.records[trial]
        if isinstance(reply, Failure):
            self._fail(before, reply)
            return
        record = before.after(reply)
        if before.is_training_on:
            record = after_training_on(before, record, self.clock.has_time_to_train_on(record))
        elif record.status == "diverged" and self._has_protected_weights(before):
            record = after_diverging(before, record)
        elif record.status == "running":
            record = self._at_a_checkpoint(record, stop)
        if record.status != "running":
            self._latest_failures.clear()
        self._save(record)

    def prune(self, record: Record, reason: str) -> None:
        """Records that a scheduler has stopped a trial between its replies."""
        self._save(record, status="pruned", reason=reason)

    def advance(self, images_seen: dict[int, int], slots: int) -> None:
        """Takes note of how far the running trials have come, between their checkpoints."""
        self.clock.advance(images_seen, slots)
        self.observer.advance(images_seen)

    def end_the_search(self) -> None:
        """Records that the searcher has run out of recipes."""
        self.observer.say("The searcher has no new recipe to suggest.")
        self._searcher_has_run_out = True
        self._note_the_ending()

    def conclude_the_search(self) -> None:
        """Ends a search that has nothing more worth its time, and leaves its leader to train on if it is improving."""
        results = self.results
        is_idle = not self.wants_a_recipe and not any(record.status in UNFINISHED for record in results.searched)
        has_concluded = results.may_search_on and bool(results.records) and is_idle and not to_judge_again(results)
        if has_concluded:
            self._let_the_leader_train_on()
        self._note_the_ending(has_concluded)

    def interrupt(self) -> None:
        """Records that the running trials have been stopped, to go on in the next run."""
        for record in self.records:
            if record.status == "running":
                interrupted = record.model_copy(update={"status": "interrupted"})
                self.results.records[record.trial] = interrupted
                with suppress(OSError):  # on a full disk; readers take a driverless `running` for this anyway
                    self._save(interrupted)

    def retrain_lost_weights(self) -> None:
        """Leaves to be trained again, once, the winner and any trial in the final round whose weights are gone."""
        if self.clock.is_spent:
            return
        needed = [(request.record, name) for request in self.verdict.to_judge for name in request.files]
        if self.verdict.winner:
            needed.append((self.verdict.winner.first, self.verdict.winner.first.weights.file))
        for record, name in needed:
            if record.trial not in self._retrained and not is_whole_tensor_file(self.results.store.file(name)):
                self.observer.say(
                    f"The weights of trial {record.trial} weren't kept, or are damaged, so it is trained again."
                )
                self._retrained.add(record.trial)
                from_the_start(self.results, record)

    def delete_surplus_weights(self) -> None:
        """Deletes the weights that search.keep_weights has no room for."""
        if self.search.losers_kept(self.plan.file.train.method_spec) is not None:
            for record in surplus_weights(self.results, self.verdict):
                if record.is_foreign:
                    self.results.store.remove(f"{record.folder}/{TRAINERS_OUTPUT}")
                for images in record.saved:
                    self.results.store.remove(record.weights_at(images).file)
                if record.objective.by_pictures and record.saved:  # the copy that a trial keeps while it may train on
                    copy = f"{checkpoint_prefix(record.kept_images)}{record.recipe.method_spec.weights_file}"
                    self.results.store.remove(f"{record.folder}/{copy}")

    def record_final_judgements(self) -> None:
        """Notes in each record the final judgement that the verdict counts, so that every output shows that one."""
        self.results.note_final_judgements(self.verdict.final_records)

    def tidy_up(self) -> None:
        """Stores what the verdict counts and deletes what nothing needs, once the workers have gone."""
        self.record_final_judgements()
        self.delete_surplus_weights()
        remove_abandoned_writes(self.results.store.path(TRIALS))  # of any worker that was killed
        self.clock.update()

    def _at_a_checkpoint(self, record: Record, stop: Stop | None) -> Record:
        """The record of a trial that could go on, once the scheduler and the clock have had their say."""
        if stop and record.may_be_pruned:
            if stop.has_peaked:
                return record.completed_here(stop.reason)
            return record.model_copy(update={"status": "pruned", "reason": stop.reason})
        self.clock.settle_the_length(record)
        shortened_to = self.results.manifest.shortened_to
        if shortened_to and record.length is None and record.images_seen >= shortened_to:
            return record.completed_here("search.max_hours has no room for longer trials.")
        if not self.clock.has_time_for(record):
            self.clock.has_stopped_a_trial = True
            return record.model_copy(update={"status": "interrupted", "reason": "The sweep reached search.max_hours."})
        return record

    def _note_the_ending(self, has_concluded: bool = False) -> None:
        circumstances = Circumstances(
            is_hopeless=self._is_hopeless(),
            ran_out_of_time=self.clock.has_stopped_a_trial,
            searcher_has_run_out=self._searcher_has_run_out,
            trials_that_fit=self.clock.trials_that_fit,
            has_concluded=has_concluded,
            has_more_to_try=has_concluded and self._is_anything_worth_trying(),
        )
        manifest, ending = self.results.manifest, why_it_ended(self.results, circumstances)
        if ending != manifest.ending:
            manifest.ending = ending
            if has_concluded:
                manifest.planned_trials = len(self.results.searched)
            self.clock.update()

    def _has_protected_weights(self, record: Record) -> bool:
        """Whether a trial has reached weights that were chosen or had won, which no later mishap may void."""
        protected = [candidate.weights for candidate in self.results.protected]
        return any(weights.trial == record.trial and weights.images <= record.images_seen for weights in protected)

    def _let_the_leader_train_on(self) -> None:
        leader = self._leader_to_train_on()
        if leader and self.results.store.exists(_checkpoint_of(leader)) and self.clock.has_time_to_train_on(leader):
            self.observer.say(f"Trial {leader.trial} leads and is still improving, so it trains on.")
            changes = {"status": "interrupted", "length": self.plan.longest, "trained_on_from": leader.images_seen}
            self.results.save(leader.model_copy(update=changes))

    def _is_anything_worth_trying(self) -> bool:
        if self._guides_revision != self.results.revision:  # Tune asks many times a second
            attempts = [Attempt.of(record) for record in self.results.searched]
            guide = Guide.of(self.plan).without_idle_keys(self.results)
            self._has_a_worthwhile_recipe = guide.worth_trying(attempts) is not None
            self._guides_revision = self.results.revision
        return self._has_a_worthwhile_recipe

    def _leader_to_train_on(self) -> Record | None:
        return leader_to_train_on(self.results, self.plan.longest) if self.results.may_search_on else None

    def _fail(self, record: Record, failure: Failure) -> None:
        store, error_file = self.results.store, f"{record.folder}/error.txt"
        if failure.traceback:
            store.write(error_file, failure.traceback)
        if failure.status == "lost" and record.retries < MAX_RETRIES:
            reason = f"{failure.reason} It will go on from its checkpoint."
            self._save(record, status="interrupted", reason=reason, retries=record.retries + 1)
            return
        if record.is_training_on or self._has_protected_weights(record):
            self._save(record.completed_here(f"It failed when it trained on, and keeps what it had. {failure.reason}"))
            return
        self._save(record, status="failed" if failure.status == "lost" else failure.status, reason=failure.reason)
        self._latest_failures.append(self.results.records[record.trial])
        if self._is_hopeless():
            self._note_the_ending()
            details = f" The traceback is in {store.path(error_file)}." if failure.traceback else ""
            raise SweepError(
                f"The last {len(self._latest_failures)} trials all failed: "
                f"{failure.reason}{details} Once that is mended, the same command tries them again."
            )

    def _is_hopeless(self) -> bool:
        """Whether the latest failures point to a fault that every trial would meet."""
        in_a_row = _FAILURES_IN_A_ROW * self.plan.file.resources.trials_per_worker  # one crash fails a whole pack
        if len(self._latest_failures) < min(in_a_row, self.plan.trials):
            return False
        nothing_works = all(record.status in ("failed", "out_of_memory", *UNFINISHED) for record in self.records)
        return nothing_works or all(record.status == "failed" for record in self._latest_failures[-in_a_row:])

    def _save(self, record: Record, **changes: object) -> None:
        """Stores a record with these changes, shows it, and deletes the files that are no longer needed."""
        record = record.model_copy(update=changes)
        self.results.save(record)
        self.clock.update()
        self._note_the_ending()
        if record.status in ("completed", "pruned", "diverged"):
            earlier_leader, self._may_train_on = self._may_train_on, self._leader_to_train_on()
            self._delete_surplus_checkpoints(record)
            if earlier_leader and self.results.records[earlier_leader.trial].status == "completed":
                self._delete_surplus_checkpoints(self.results.records[earlier_leader.trial])
        self.observer.changed(record)
        if record.status not in UNFINISHED:
            self.delete_surplus_weights()

    def _delete_surplus_checkpoints(self, record: Record) -> None:
        """An ended trial needs only its copies for the final round, unless it may train on."""
        may_train_on = (
            self.search.keep_checkpoints
            or not self.plan.file.space  # a single recipe's budget may be raised
            or (self.results.manifest.shortened_to and record.status == "completed")  # and so may search.max_hours
            or (self._may_train_on and self._may_train_on.trial == record.trial)
        )
        if not may_train_on:
            self.results.store.remove(_checkpoint_of(record))
        if record.objective.by_pictures:
            needed = record.saved.keys() if may_train_on else record.saved.keys() - {record.kept_images}
            for images in {evaluation.images for evaluation in record.evaluations}.difference(needed):
                self.results.store.remove(f"{record.folder}/{CHECKPOINTS_FOLDER}/{images}")


def _checkpoint_of(record: Record) -> str:
    return f"{record.folder}/{CHECKPOINT_FILE}"
