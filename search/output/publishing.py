"""Writing anew all that names the winner, outside a run: after a pick, and after each checkpoint that is watched."""

from search.output.best import set_aside_an_outdated_best, write_best
from search.output.ending import still_to_come
from search.output.mlflow.tracker import Tracker
from search.output.report.page import write_report
from search.output.trials_csv import TrialTable
from search.store.results import Results
from search.verdict.decision import Verdict, decide


def publish(results: Results) -> Verdict:
    """Brings best/, the table, the report and MLflow up to the records. Call it with the driver's lock."""
    verdict = decide(results)
    results.note_final_judgements(verdict.final_records)
    set_aside_an_outdated_best(results, verdict)
    write_best(results, verdict)
    results.release_unneeded_weights()
    table = TrialTable(results)
    table.write(verdict)
    write_report(results, verdict, running=False)
    status = "KILLED" if still_to_come(results, verdict) else "FINISHED" if verdict.winner else "FAILED"
    Tracker(results, table.set_run_id, print).close(status, verdict)
    return verdict
