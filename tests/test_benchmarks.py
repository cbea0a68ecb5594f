"""The benchmarks that can't be measured everywhere still run everywhere, and the recorded runs keep their verdicts."""

from statistics import median

from benchmarks import curves, detector, gpu, replay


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


def test_the_replayed_search_needs_a_third_of_random_searchs_images():
    grid = replay.Grid("digits")
    ours, at_random = (
        median(replay.replay(grid, search(grid, seed))[0].total() for seed in seeds)
        for search, seeds in ((replay.product, range(20)), (replay.random_search, range(500)))
    )
    assert 3 * ours < at_random
