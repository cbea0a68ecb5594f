"""The benchmarks that can't be measured everywhere still run everywhere, and the recorded runs keep their verdicts."""

from statistics import fmean

from benchmarks import curves, detector, gpu, replay, search_quality, search_tasks, searches


def test_the_gpu_benchmark_runs_at_toy_size(capsys):
    gpu.main(toy=True)
    output = capsys.readouterr().out
    assert [output.count(figure) for figure in ("images/s against", "trial switch", "of copy bandwidth")] == [2, 2, 4]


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
