"""Running a sweep with everything that shows it: the terminal, trials.csv, MLflow, best/ and the report."""

from search.config.plan import Plan
from search.output.best import write_best
from search.output.mlflow.tracker import Tracker, check_tracking_uri
from search.output.report.page import write_report
from search.output.terminal.progress import Display
from search.output.terminal.summary import next_step_lines, plan_lines, print_results
from search.output.trials_csv import TrialTable
from search.runner.driver import StartRunner, drive, sole_driver
from search.runner.sweep import Sweep
from search.store.bucket_store import store_at
from search.store.changes import changes_since_last_run
from search.store.records import Record, Results
from search.store.repair import repair
from search.store.resume import open_results
from search.store.uploads import keep_uploads
from search.strategy.verdict import Verdict
from trainable.errors import InputError


class Outputs:
    """A sweep's observer, which keeps the terminal, the table and MLflow up with its records."""

    def __init__(self, results: Results) -> None:
        self.display, self.table = Display(results), TrialTable(results)
        self.tracker = Tracker(results, self.table.set_run_id, self.say)

    def say(self, line: str) -> None:
        self.display.say(line)

    def changed(self, record: Record) -> None:
        self.table.write()
        self.tracker.changed(record.trial)
        self.display.changed(record)

    def advance(self, images_seen: dict[int, int]) -> None:
        self.display.images_seen = images_seen


def run_sweep(plan: Plan, start_runner: StartRunner) -> tuple[Results, Verdict]:
    """Whatever ends it, the records, the table and MLflow are left with true statuses."""
    print(*plan_lines(plan), sep="\n")
    check_tracking_uri()
    with sole_driver(store_at(plan.folder)):
        changes = changes_since_last_run(plan)
        plan = keep_uploads(plan)
        results = open_results(plan)
        for line in repair(results, plan):
            print(line)
        outputs = Outputs(results)
        sweep = Sweep(plan, results, outputs)
        outputs.display.introduce(changes)
        try:
            with outputs.display:
                drive(sweep, start_runner)
            write_best(results, sweep.verdict)
            outputs.table.write()
            write_report(results, sweep.verdict, running=False)
        except BaseException as error:
            sweep.interrupt()
            outputs.tracker.close("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED", sweep.verdict)
            if isinstance(error, InputError):
                raise plan.file.document.located(error.problems) from None
            raise
        outputs.tracker.close("FINISHED" if sweep.verdict.winner else "FAILED", sweep.verdict)
    print_results(results, sweep.verdict, most=10)
    print("", *next_step_lines(results, sweep.verdict), sep="\n")
    return results, sweep.verdict
