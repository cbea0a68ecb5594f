"""`diffsweep rank`: adapters that were trained anywhere, through a sweep's judge and its final round."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from search.driver import run_with
from search.output.best import set_aside_an_outdated_best
from search.planning.plan import Plan
from search.runner.in_process import in_this_process
from search.runner.intake import take_in
from search.runner.judging import Rounds
from search.runner.sweep import Sweep
from search.store.results import Results
from search.verdict.decision import Verdict
from search.verdict.rounds import to_judge_again


def rank_files(plan: Plan, files: Sequence[Path]) -> tuple[Results, Verdict]:
    """Ranks these files, with any that the plan's folder has already. What was judged before isn't drawn again."""
    return run_with(plan, partial(_read_and_judge, files))


def _read_and_judge(files: Sequence[Path], sweep: Sweep) -> None:
    results, rounds = sweep.results, Rounds(sweep)
    take_in(sweep, files)
    rounds.pass_over_lost_weights()
    sweep.record_final_judgements()
    if line := set_aside_an_outdated_best(results, sweep.verdict):
        sweep.observer.say(line)

    if rounds.has_work():
        with in_this_process(sweep) as runner:
            for request in to_judge_again(results):  # one set of pictures for each file
                rounds.run(runner, [request])
                sweep.observer.changed(results.records[request.record.trial])
            while rounds.has_work():
                rounds.run_the_final_round(runner)
    rounds.insist_on_every_judgement()
    sweep.tidy_up()
