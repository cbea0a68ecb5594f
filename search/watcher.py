"""`diffsweep watch`: another trainer's run, followed by the samples that it draws."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from search.output.mlflow.tracker import check_tracking_uri
from search.output.publishing import publish
from search.output.run_findings import state_of_the_run
from search.output.terminal.summary import next_step_lines, plan_lines, print_results
from search.planning.plan import Plan
from search.runner.following import Follower
from search.store.bucket_store import store_at
from search.store.changes import changes_since_last_run
from search.store.locations import short
from search.store.locking import sole_driver
from search.store.manifest import WatchedRun, read_manifest
from search.store.repair import repair
from search.store.results import Results
from search.store.resume import open_results
from search.trainers.diagnosis import diagnose
from search.trainers.loss_log import latest_loss_log, read_loss_log
from search.trainers.metric_files import holds_metrics
from search.trainers.output_folder import Run, runs_in
from search.verdict.decision import Verdict, decide
from trainable.errors import InputError, SweepError
from trainable.phrases import counted, first_few

_POLL_SECONDS = 2.0
_NO_SAMPLES = "{} holds no checkpoint's samples from sd-scripts, musubi-tuner, ai-toolkit or OneTrainer"


@dataclass(frozen=True)
class WatchOrder:
    """What to watch."""

    folder: Path
    run: str | None  # None takes the latest
    log: Path | None  # None looks in the folder
    once: bool


def watch_run(plan: Plan, order: WatchOrder) -> Verdict:
    """Follows a run until it ends or Ctrl-C is pressed, and then prints the verdict."""
    _refuse_unusable_places(plan, order)
    print(*plan_lines(plan), *(f"Changed: {change}" for change in changes_since_last_run(plan)), sep="\n")
    check_tracking_uri()
    watcher = _Watcher(plan, order)
    try:
        while not watcher.look() and not order.once:
            _pause()
    except KeyboardInterrupt:
        watcher.print_the_verdict()
        raise
    if (verdict := watcher.print_the_verdict()) is None:
        raise SweepError(f"{_NO_SAMPLES.format(order.folder)}. Have the trainer draw samples whenever it saves.")
    return verdict


def _pause() -> None:
    time.sleep(_POLL_SECONDS)


def _refuse_unusable_places(plan: Plan, order: WatchOrder) -> None:
    if not order.folder.is_dir():
        raise InputError(f"{order.folder} is no folder. Name the one that the trainer saves into.")
    if order.log and not order.log.exists():
        raise InputError(f"{order.log} doesn't exist. Give --log the trainer's log, or the folder of its logs.")
    if order.log and not holds_metrics(order.log):
        read_loss_log(order.log)  # for its error, which a later look would take for a half-written file's
    if plan.folder.resolve().is_relative_to(order.folder.resolve()):
        remedy = "Name a folder outside it with --results."
        raise InputError(f"The results would go into {order.folder}, and watch never writes there. {remedy}")


class _Watcher:
    """Looks at the folder again and again. It holds the results only while it changes them, so `pick` can too."""

    def __init__(self, plan: Plan, order: WatchOrder) -> None:
        self.plan, self.order, self.store = plan, order, store_at(plan.folder)
        self.title = order.run  # of the run, which stays the same once it is chosen
        self.follower: Follower | None = None
        self.has_opened_the_results = False
        self.last_seen: object = None
        self.last_line = ""

    def look(self) -> bool:
        """Takes in whatever is new, and returns whether the run has ended."""
        runs = runs_in(self.order.folder.resolve())
        run = self._chosen_among(runs)
        if run is None or not run.checkpoints:
            if not self.order.once and (run or not runs):
                self._say_once(f"{_NO_SAMPLES.format(self.order.folder)} yet. Waiting for them.")
                self.follower = self.follower or Follower(self.plan, print)  # now, to be ready for the first
            return False
        self._refuse_other_prompts(run)
        if run.has_ended and not self.has_opened_the_results and not self.order.once:
            print("This run has ended. If you have just started another, watch again once that has drawn samples.")
        # A log in the folder is the latest run's, and so may not be this one's.
        latest_in_its_folder = next(each for each in runs if each.folder == run.folder)
        place = self.order.log or (run.folder if run is latest_in_its_folder else None)
        log = latest_loss_log(place) if place else None
        divergence = diagnose(log.rows, log.unit, goes_on=not run.has_ended).reason if log else None
        facts = {"has_ended": run.has_ended, "has_a_log": log is not None, "divergence": divergence or ""}
        if (seen := (facts, _sizes_and_times(run))) != self.last_seen:
            self.last_seen = seen
            self._take_in(run, facts)
            return False  # even of a run that has ended, the last file may have been half written
        return run.has_ended

    def print_the_verdict(self) -> Verdict | None:
        """Prints the leaderboard and the verdict, if any checkpoint has been judged."""
        results = Results.open(self.store) if self.has_opened_the_results and read_manifest(self.store) else None
        if results is None or not results.records:
            return None
        verdict = decide(results)
        print_results(results, verdict, most=10)
        print("", *next_step_lines(results, verdict), sep="\n")
        return verdict

    def _chosen_among(self, runs: list[Run]) -> Run | None:
        if self.title is None and runs:
            self.title = runs[0].title
            if others := [run.title for run in runs[1:]]:
                print(f"Watching the latest run, {self.title}. For another, add --run: {first_few(others)}.")
        run = next((run for run in runs if run.title == self.title), None)
        if run is None and runs and not self.has_opened_the_results:
            missing = f"{self.order.folder} has no run {self.title}. It has {first_few([run.title for run in runs])}."
            if self.order.once:
                raise InputError(missing)
            self._say_once(f"{missing} Waiting for it.")
        return run

    def _refuse_other_prompts(self, run: Run) -> None:
        """Samples are known by their numbers, so with one prompt too few or too many, each might get the wrong one."""
        listed_here, sets = len(self.plan.file.samples.prompts), [*filter(None, [run.base]), *run.checkpoints]
        drawn = max(len(each.samples) for each in sets)
        if drawn > listed_here or (drawn < listed_here and (len(sets) > 1 or run.has_ended)):
            message = f"has {counted(listed_here, 'prompt')}, and the trainer draws {drawn} at each checkpoint."
            remedy = "List the trainer's own prompts, in its order, or name their file."
            raise self.plan.file.document.located(InputError.at("samples.prompts", f"{message} {remedy}").problems)

    def _take_in(self, run: Run, facts: dict[str, object]) -> None:
        is_the_first_look, self.has_opened_the_results = not self.has_opened_the_results, True
        self.follower = self.follower or Follower(self.plan, print)
        with sole_driver(self.store, is_patient=True):
            results = self._opened_for(run) if is_the_first_look else Results.open(self.store)
            before, revision = results.manifest.model_copy(deep=True), results.revision
            assert before.watched
            results.manifest.watched = before.watched.model_copy(update=facts)
            self.follower.take_in(results, run)
            if results.records and (is_the_first_look or results.revision != revision or results.manifest != before):
                results.save_manifest()
                self._say_once(state_of_the_run(results, publish(results)))

    def _opened_for(self, run: Run) -> Results:
        if (manifest := read_manifest(self.store)) and manifest.watched:
            self._refuse_another_run(Results.open(self.store), manifest.watched, run)
        results = open_results(self.plan)
        for line in repair(results, self.plan):
            print(line)
        sweep_file = Path(self.plan.file.document.origin).absolute()
        watched = WatchedRun(folder=str(run.folder), name=run.title, sweep_file=str(sweep_file))
        if results.manifest.watched:
            watched.advice_for_the_base = results.manifest.watched.advice_for_the_base
        results.manifest.watched = watched
        return results

    def _refuse_another_run(self, results: Results, watched: WatchedRun, run: Run) -> None:
        """A folder that has been moved is known by its samples' names."""
        moments = [record.source.moment for record in results.records.values() if record.source]
        names = {checkpoint.samples[0].name for checkpoint in run.checkpoints}
        is_the_same = (watched.folder, watched.name) == (str(run.folder), run.title)
        if moments and not is_the_same and not any(moment and moment.first_sample in names for moment in moments):
            holds = f"{short(self.store.folder)} holds the run {watched.name} of {watched.folder}"
            raise InputError(f"{holds}. To watch {run.title} of {run.folder} beside it, add --set name=ANOTHER.")
        has_other_prompts = results.manifest.sample_prompts != self.plan.file.samples.prompts
        if has_other_prompts and any(moment and moment.first_sample not in names for moment in moments):
            holds = f"{short(self.store.folder)} holds checkpoints whose samples are of other prompts"
            raise InputError(f"{holds}. To watch this run beside them, add --set name=ANOTHER.")

    def _say_once(self, line: str) -> None:
        if line != self.last_line:
            self.last_line = line
            print(line, flush=True)


def _sizes_and_times(run: Run) -> list[tuple[Path, int, int]]:
    found = []
    for checkpoint in filter(None, [run.base, *run.checkpoints]):
        for path in filter(None, [*checkpoint.samples, checkpoint.weights]):
            with suppress(OSError):
                status = path.stat()
                found.append((path, status.st_size, status.st_mtime_ns))
    return found
