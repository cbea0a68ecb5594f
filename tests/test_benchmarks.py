"""The benchmarks that can't be measured everywhere still run everywhere, and the recorded runs keep their verdicts."""

import sys
from statistics import fmean

from benchmarks import curves, detector, gpu, on_a_card, replay, search_quality, search_tasks, searches


def test_the_gpu_benchmark_runs_at_toy_size(capsys):
    gpu.main(toy=True)
    output = capsys.readouterr().out
    figures = ("images/s against", "trial switch", "trials in one pass", "of copy bandwidth")
    assert [output.count(figure) for figure in figures] == [2, 2, 2, 4]


def test_the_detector_stops_every_recorded_run_that_ends_over_2_and_none_that_ends_under_1():
    runs = curves.read("fresh") + curves.read("digits") + curves.read("photos")
    assert len(runs) == 156
    for run in runs:
        final = list(run["scores"].values())[-1]
        if not 1 <= final <= 2:
            assert (detector.stopped_at(run) is None) == (final < 1), run["recipe"]


def test_the_replayed_search_leaves_under_half_the_regret_of_a_random_one_with_the_same_work():
    table, at_random = replay.Table(search_tasks.TASKS["digits"]), searches.Rival("RandomSampler", largest_first=0)
    (ends,) = search_quality.endings([table], slots=1)
    theirs = [
        search_quality.regret_within(list(replay.replay(table, at_random(table, seed), slots=1)), end.work)
        for seed, end in zip(search_quality.SEEDS, ends, strict=True)
    ]
    assert 2 * fmean(end.regret for end in ends) < fmean(theirs)


def test_make_gpu_keeps_what_a_step_had_printed_when_its_time_ran_out(tmp_path):
    def python(code):
        return [sys.executable, "-c", code]

    steps = [
        on_a_card.Step("fails", python("raise SystemExit('why')"), 30),
        on_a_card.Step("hangs", python("import time; print('so far'); time.sleep(99)"), 5),
        on_a_card.Step("passes", python("print('a figure')"), 30),
    ]
    assert not on_a_card.run_steps(steps, tmp_path, seconds=60)
    outcomes = [line.split()[:2] for line in (tmp_path / "summary.txt").read_text().splitlines()]
    assert outcomes == [["fails:", "failed"], ["hangs:", "stopped"], ["passes:", "passed"]]
    first_lines = [(tmp_path / f"{step.name}.txt").read_text().splitlines()[0] for step in steps]
    assert first_lines == ["why", "so far", "a figure"]
