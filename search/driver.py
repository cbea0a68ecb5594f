"""The main path: a sweep from its file to its verdict. `diffsweep run`, `train` and `search.run` all come here."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from search.output.best import set_aside_an_outdated_best, write_best
from search.output.ending import still_to_come
from search.output.live import LiveOutputs
from search.output.mlflow.tracker import check_tracking_uri
from search.output.report.page import write_report
from search.output.terminal.summary import next_step_lines, plan_lines, print_results
from search.planning.checkpoint_source import COMMAND, WORKER, CheckpointSource
from search.planning.plan import Plan, plan_from
from search.runner.interface import StartRunner
from search.runner.judging import Rounds
from search.runner.sweep import Sweep
from search.store.bucket_store import store_at
from search.store.changes import changes_since_last_run, refuse_a_foreign_folder, refuse_another_kind
from search.store.files import Store
from search.store.kept_inputs import keep_inputs
from search.store.locking import sole_driver
from search.store.manifest import read_manifest
from search.store.repair import repair
from search.store.results import Results
from search.store.resume import open_results, settled_in
from search.store.weights import Candidate
from search.sweep_file.paths import with_absolute_paths
from search.sweep_file.reader import SweepFile
from search.trainers.command_checks import with_a_checked_command
from search.verdict.decision import Verdict, judges_verdict
from trainable.errors import InputError


def make_plan(file: SweepFile, root: Path, source: CheckpointSource | None = None) -> Plan:
    """Checks a sweep file, its model and its data, against whatever has run under its name. It writes no results.

    With no `source`, the file says who trains.
    """
    has_a_command = file.trainer.command or any(each.key == "trainer.command" for each in file.document.problems)
    source = source or (COMMAND if has_a_command else WORKER)
    store = store_at(root / file.header.name)
    refuse_another_kind(store, source)
    plan = plan_from(with_absolute_paths(file), root, settled_in(store), source)
    refuse_a_foreign_folder(store)
    return with_a_checked_command(plan) if source == COMMAND else plan


def run_sweep(plan: Plan, start_runner: StartRunner) -> tuple[Results, Verdict]:
    """Runs a sweep or carries it on."""
    return run_with(plan, partial(train_and_judge, start_runner=start_runner))


def run_with(plan: Plan, work: Callable[[Sweep], None]) -> tuple[Results, Verdict]:
    """Opens a plan's folder for this work. Whatever ends it, the records, the table and MLflow are left true."""
    print(*plan_lines(plan), sep="\n")
    check_tracking_uri()
    with sole_driver(store_at(plan.folder)):
        changes = changes_since_last_run(plan)
        plan = keep_inputs(plan)
        results = open_results(plan, _last_winner(store_at(plan.folder)))
        for line in repair(results, plan):
            print(line)

        outputs = LiveOutputs(results)
        sweep = Sweep(plan, results, outputs)
        outputs.display.introduce(changes)
        try:
            with outputs.display:
                work(sweep)
            write_best(results, sweep.verdict)
            results.release_unneeded_weights()
            outputs.table.write(sweep.verdict)
            write_report(results, sweep.verdict, running=False)
        except BaseException as error:
            sweep.interrupt()
            outputs.close_early(error, sweep.verdict)
            if isinstance(error, InputError):
                raise plan.file.document.located(error.problems) from None
            raise
        outputs.tracker.close("FINISHED" if sweep.verdict.winner else "FAILED", sweep.verdict)

    print_results(results, sweep.verdict, most=10)
    print("", *next_step_lines(results, sweep.verdict), sep="\n")
    return results, sweep.verdict


def train_and_judge(sweep: Sweep, start_runner: StartRunner) -> None:
    """Does whatever the verdict still lacks. With nothing to do, it starts no worker."""
    rounds = Rounds(sweep)
    rounds.pass_over_lost_weights()
    sweep.clock.update()
    sweep.conclude_the_search()
    sweep.retrain_lost_weights()
    sweep.record_final_judgements()
    if line := set_aside_an_outdated_best(sweep.results, sweep.verdict):
        sweep.observer.say(line)

    if rounds.has_work() or sweep.has_training_left():
        with start_runner(sweep) as runner:
            rounds.judge_again(runner)  # after an edit of the judge, so that the search learns from its values
            rounds.insist_on_every_judgement()
            while True:  # a veto brings a new finalist, which may need repeats and a final round of its own
                sweep.conclude_the_search()
                if sweep.has_training_left():
                    runner.train()
                elif rounds.has_work():
                    rounds.run_the_final_round(runner)
                else:
                    break
                sweep.retrain_lost_weights()
    rounds.insist_on_every_judgement()
    sweep.tidy_up()


def _last_winner(store: Store) -> Candidate | None:
    """What won the race of the verdict that a folder holds, if that is final. The loss needs no memory of it."""
    manifest = read_manifest(store)
    if manifest is None or not manifest.objective.by_pictures:
        return None
    results = Results.open(store)
    verdict = judges_verdict(results)
    if verdict.winner and not still_to_come(results, verdict):
        return verdict.winner.first.candidate
    return None
