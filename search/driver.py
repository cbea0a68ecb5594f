"""Running a sweep from start to end, on a cluster or in this process."""

import os
import signal
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from filelock import Timeout

from search.best import write_best
from search.display import Display
from search.edits import changes_since_last_run
from search.finalists import missing_inspections, store_inspection
from search.preflight import Plan
from search.records import Record, Results, driver_lock
from search.report.page import write_report
from search.resume import open_results
from search.sweep import Sweep
from search.table import TrialTable
from search.tracking import Tracker, check_tracking_uri
from search.uploads import keep_uploads
from search.verdict import judge
from trainable.errors import InputError, SweepError
from trainable.events import Failure, Inspection
from trainable.jobs import Inspect

_INSPECTION_ATTEMPTS = 2  # in one run


class Runner(Protocol):
    def train(self) -> None:
        """Runs trials until the sweep has none left."""

    def inspect(self, jobs: list[Inspect]) -> list[Inspection | Failure]: ...


StartRunner = Callable[[Sweep, Display], AbstractContextManager[Runner]]


def on_cluster(address: str | None) -> StartRunner:
    def start(sweep: Sweep, display: Display) -> AbstractContextManager[Runner]:
        if not address:  # despite its name, this keeps Ray on loopback on Linux too; it is read on import
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        from search.cluster.runner import cluster_runner

        return cluster_runner(sweep, display, address)

    return start


def drive(plan: Plan, start_runner: StartRunner) -> Results:
    """Whatever ends it, the records, the CSV and MLflow are left with true statuses."""
    check_tracking_uri()
    with _sole_driver(plan):
        changes = changes_since_last_run(plan)
        plan = keep_uploads(plan)
        results = open_results(plan)
        display, table = Display(results), TrialTable(results)
        tracker = Tracker(results, table, display.say)

        def on_change(record: Record) -> None:
            table.write()
            tracker.changed(record.trial)
            display.changed(record)

        sweep = Sweep(plan, results, on_change)
        display.opening(changes)
        try:
            with display:
                _work(sweep, display, start_runner)
            write_best(results)
            table.write()
            write_report(results, running=False)
        except BaseException as error:
            sweep.interrupt()
            tracker.close("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
            if isinstance(error, InputError):
                raise plan.file.document.located(error.problems) from None
            raise
        tracker.close("FINISHED" if judge(results).winner else "FAILED")
    return results


def _work(sweep: Sweep, display: Display, start_runner: StartRunner) -> None:
    plan, results = sweep.plan, sweep.results
    if not sweep.has_training_left() and not missing_inspections(plan, results):
        return
    attempts: Counter[Path] = Counter()
    with start_runner(sweep, display) as runner:
        while True:  # a veto brings a new finalist, which may need repeats and an inspection of its own
            if sweep.has_training_left():
                runner.train()
            missing = [
                (record, job)
                for record, job in missing_inspections(plan, results)
                if attempts[job.folder] < _INSPECTION_ATTEMPTS
            ]
            if not missing:
                return
            display.say("Drawing samples and checking the finalists.")
            for (record, job), reply in zip(missing, runner.inspect([job for _, job in missing]), strict=True):
                attempts[job.folder] += 1
                if isinstance(reply, Inspection):
                    store_inspection(results, record, reply)
                elif attempts[job.folder] == _INSPECTION_ATTEMPTS and plan.file.search.max_drift:
                    raise SweepError(f"The finalists couldn't be checked against search.max_drift: {reply.reason}")
                elif attempts[job.folder] == _INSPECTION_ATTEMPTS:
                    display.say(
                        f"No samples for {f'trial {record.trial}' if record else 'the base model'}: {reply.reason}"
                    )


@contextmanager
def _sole_driver(plan: Plan) -> Iterator[None]:
    try:
        plan.folder.mkdir(parents=True, exist_ok=True)
        lock = driver_lock(plan.folder).acquire(timeout=2)  # `status` holds it for an instant
    except Timeout:
        raise InputError(
            f"{plan.folder} is being run by another process. Watch it with `diffsweep status`, or stop it first."
        ) from None
    except OSError as error:
        raise InputError(
            f"Can't write to {plan.folder} ({error.strerror}). Name another place with --results."
        ) from None
    # `ray job stop` sends SIGTERM, which is then like Ctrl-C.
    before = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with lock:
            yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
