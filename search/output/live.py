"""What follows a sweep as it runs: the terminal, trials.csv and MLflow."""

from contextlib import suppress

from search.output.mlflow.tracker import Tracker
from search.output.terminal.progress import Display
from search.output.trials_csv import TrialTable
from search.store.records import Record
from search.store.results import Results
from search.verdict.decision import Verdict


class LiveOutputs:
    """A sweep's observer, which keeps the terminal, the table and MLflow up with its records."""

    def __init__(self, results: Results) -> None:
        self.display, self.table = Display(results), TrialTable(results)
        self.tracker = Tracker(results, self.table.set_run_id, self.say)

    def say(self, line: str) -> None:
        """Prints a line, above the live table if there is one."""
        self.display.say(line)

    def show_progress(self, line: str) -> None:
        """Shows a line that the next such line makes obsolete."""
        self.display.show_progress(line)

    def changed(self, record: Record) -> None:
        """Shows that a trial has started, reached a checkpoint or ended."""
        self.table.write()
        self.tracker.changed(record.trial)
        if record.status != "running":
            self.tracker.begin()
        self.display.changed(record)

    def advance(self, images_seen: dict[int, int]) -> None:
        """Shows how far each running trial has come, between its checkpoints."""
        self.display.images_seen = images_seen
        if any(images_seen.values()):
            self.tracker.begin()

    def close_early(self, error: BaseException, verdict: Verdict) -> None:
        """Leaves the table and MLflow true to the records, once an error or Ctrl-C has ended the run."""
        with suppress(OSError):  # the disk may be what failed
            self.table.write(verdict)
        self.tracker.close("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED", verdict)
