"""The benchmarks that can't be measured everywhere still run everywhere, and the recorded runs keep their verdicts."""

from statistics import median

from benchmarks import curves, detector, gpu, replay, search_tasks, searches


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


def test_the_replayed_search_needs_under_half_of_random_searchs_work():
    table = replay.Table(search_tasks.TASKS["digits"])
    ours, at_random = (
        median(replay.outcome(table, search(table, seed), 1, budgets=())[0] for seed in range(20))
        for search in (searches.guided, searches.Rival("RandomSampler", largest_first=0))
    )
    assert 2 * ours < at_random
