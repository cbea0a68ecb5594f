"""Forecasts and max_hours, on real sweeps whose clock moves only with their work."""

import itertools
import re
from types import SimpleNamespace

import pytest
import torch
from diffusers import UNet2DModel

from search.store.files import Store
from search.store.results import Results
from tests.support.sweeps import sweep_here
from trainable.training.step import optimizer_step

pytestmark = pytest.mark.usefixtures("no_charts")

SPACE = {"learning_rate": {"loguniform": [1e-4, 3e-2]}}
SEARCH = {"trials": 8, "max_images": 48, "min_images": 12, "noise_levels": 1}


@pytest.fixture
def clock(monkeypatch):
    """A trained image takes ten seconds, and any other pass of the denoiser a third of that."""
    now = SimpleNamespace(seconds=0.0, at_each_step=lambda: None)
    time = SimpleNamespace(**dict.fromkeys(("monotonic", "perf_counter", "time"), lambda: now.seconds))
    training = ("trainable.training.step", "trainable.training.trial")
    for module in ("search.runner.clock", "search.output.terminal.progress", *training):
        monkeypatch.setattr(f"{module}.time", time)
    forward = UNet2DModel.forward

    def timed(denoiser, sample, *others, **named):
        now.seconds += len(sample) * (10 if torch.is_grad_enabled() else 10 / 3)
        return forward(denoiser, sample, *others, **named)

    monkeypatch.setattr(UNet2DModel, "forward", timed)
    monkeypatch.setattr(
        "trainable.training.step.optimizer_step", lambda *given: now.at_each_step() or optimizer_step(*given)
    )
    return now


def test_the_forecast_comes_after_the_first_steps_and_status_has_it(sweep_file, clock, cli, capsys, tmp_path):
    ends = []
    clock.at_each_step = lambda: ends.append(Results.open(Store(tmp_path / "results/sweep")).manifest.expected_end)
    sweep_here(sweep_file(space=SPACE, search=SEARCH, samples={"steps": 2}))
    output = capsys.readouterr().out
    assert output.index("Expect about") < output.index("trial 0 running at") and " left] trial 0 completed" in output
    assert ends[:2] == [None, None] and ends[2:] == pytest.approx([clock.seconds] * len(ends[2:]), rel=0.6)
    assert ends[-1] == pytest.approx(clock.seconds, rel=0.1) and "It is running" not in cli("status", "sweep")
    clock.seconds = 0
    with Store(tmp_path / "results/sweep").driver_lock():
        assert re.search(r"It is running: about \d+ min left", cli("status", "sweep"))


@pytest.mark.parametrize("confirm", [0, 1])
def test_a_sweep_ends_inside_max_hours_with_a_verdict_and_samples(sweep_file, clock, capsys, confirm):
    search = SEARCH | {"max_hours": 0.7, "confirm": confirm, "confirm_seeds": 1, "trials": 12}
    results = sweep_here(path := sweep_file(space=SPACE, search=search, samples={"count": 2, "steps": 2}))
    output, records = capsys.readouterr().out, dict(results.records)
    assert 0.65 * 0.7 < clock.seconds / 3600 < 0.7 and results.is_over and 1 < len(results.searched) < 12
    winner = records[int(re.search(r"Trial (\d+) wins", output)[1])]
    assert len(results.samples(winner)) == 2 and len(records) - len(results.searched) == confirm
    [flags] = re.findall(r"it searched \d+ of 12 trials. For the rest, run it again with `--set (.*)`", output)
    assert sweep_here(path).records == records and (confirm or len(sweep_here(path, flags).searched) == 12)


def test_a_trial_too_long_for_max_hours_is_named_and_stops_in_time_for_its_samples(sweep_file, clock, capsys):
    results = sweep_here(path := sweep_file(search=SEARCH | {"max_hours": 0.12}, samples={"count": 1, "steps": 1}))
    assert "none will finish" in capsys.readouterr().out and clock.seconds < 0.12 * 3600
    assert results.records[0].status == "interrupted" and results.samples(results.records[0])
    assert sweep_here(path, "search.max_hours=1").records[0].final != results.records[0].final


@pytest.mark.parametrize("looks_in_time", range(1, 5))
def test_max_hours_that_the_start_up_takes_is_named_with_a_remedy(sweep_file, cli, monkeypatch, looks_in_time):
    """Between whichever two looks at the clock the time runs out."""
    times = itertools.chain([0] * looks_in_time, itertools.repeat(40))
    monkeypatch.setattr("search.runner.clock.time", SimpleNamespace(monotonic=times.__next__, time=lambda: 0))
    output = cli("train", path := sweep_file(search={"max_hours": 0.01}), status=1)
    [flags] = re.findall(r"stopped at search.max_hours, 0.01, as starting up took 40 s.*`(.*)`", output)
    assert "completed" in cli("train", path, *flags.split())


@pytest.mark.parametrize("hours", [0.4, 0.55])
def test_too_few_hours_go_to_shorter_trials_with_a_final_verdict_and_more_hours_finish_them(
    sweep_file, clock, capsys, hours
):
    search = SEARCH | {"trials": "auto", "max_hours": hours}
    path = sweep_file(train={"learning_rate": 1e-4}, space=SPACE, search=search, samples={"count": 2, "steps": 2})
    results, output = sweep_here(path), capsys.readouterr().out
    assert 0.7 * hours < clock.seconds / 3600 < hours and len(results.searched) >= 3
    winner = results.records[int(re.search(r"Trial (\d+) wins", output)[1])]
    assert winner.trial != 0 and len(results.samples(winner)) == 2 and results.records[0].images_seen < 48
    assert sweep_here(path).records == results.records

    [flags] = re.findall(r"and not 48. .*For the rest, run it again with `--set (.*)`", output)
    longer = sweep_here(path, flags)
    assert longer.records[0].images_seen == 48 and longer.manifest.ending == "nothing_to_gain"
    assert "from the start" not in capsys.readouterr().out


@pytest.mark.parametrize("trials", [8, "auto"])
def test_check_foretells_the_work_and_the_hours(sweep_file, clock, cli, monkeypatch, trials):
    monkeypatch.setattr("search.tools.timing.time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    path = sweep_file(space=SPACE, search=SEARCH | {"trials": trials}, samples={"count": 2, "steps": 2})
    output = cli("check", path, "--time")
    least, most = map(int, re.search(r"Work +likely (\d+) to (\d+) full trainings", output).groups())
    shortest, longest = map(int, re.search(r"Time +(\d+) min to (\d+) min on this CPU", output).groups())
    clock.seconds = 0
    results = sweep_here(path)
    assert shortest < clock.seconds / 60 < longest and least < clock.seconds / results.records[0].seconds < most


def test_a_shortened_sweep_keeps_its_verdict_under_fewer_hours_and_its_length_under_a_number_of_trials(
    sweep_file, clock, capsys
):
    search = SEARCH | {"trials": "auto", "max_hours": 0.4}
    path = sweep_file(train={"learning_rate": 1e-4}, space=SPACE, search=search, samples={"count": 0})
    first = sweep_here(path)
    capsys.readouterr()
    assert sweep_here(path, "search.max_hours=0.1").records == first.records and " wins, " in capsys.readouterr().out
    assert (
        sweep_here(path, "search.trials=6", "search.max_hours=0.1").manifest.shortened_to
        == first.manifest.shortened_to
        < 48
    )
    assert sweep_here(path, "search.trials=6", "search.max_hours=9").records[0].images_seen == 48


@pytest.mark.parametrize("hours", [0.6, 0.8])
def test_the_leader_trains_on_only_as_far_as_its_repeats_can_follow(sweep_file, clock, capsys, hours):
    search = SEARCH | {"trials": "auto", "max_hours": hours, "confirm": 1}
    space = {"learning_rate": {"loguniform": [1e-4, 2e-3]}}
    results = sweep_here(sweep_file(train={"learning_rate": 1e-4}, space=space, search=search, samples={"count": 0}))
    assert " wins, " in capsys.readouterr().out and clock.seconds < hours * 3600
    assert [record.status for record in results.records.values() if record.repeat_of] == ["completed"] * 2
