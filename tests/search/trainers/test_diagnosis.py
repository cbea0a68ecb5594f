"""The detector, over other trainers' logs."""

import csv
import json
import math

import numpy as np
import pytest

from search.trainers.diagnosis import diagnose
from search.trainers.loss_log import LogRow, read_loss_log
from tests.support import ROOT
from trainable.training.divergence import Detector, steps_to_judge

LOGS = sorted((ROOT / "tests" / "fixtures" / "loss-logs").glob("*.csv"))


def noisy(count, seed=0):
    """Batch-1 diffusion loss: mostly the noise level that was drawn, between 0.02 and 0.7."""
    return 0.02 + 0.68 * np.random.default_rng(seed).random(count) ** 4


def smooth(count, seed=0):
    return 0.1 * np.exp(0.1 * np.random.default_rng(seed).standard_normal(count))


def judged(losses, norms=None):
    return diagnose(
        [LogRow(step, float(loss), None if norms is None else float(norms[step])) for step, loss in enumerate(losses)]
    )


@pytest.mark.parametrize("path", LOGS, ids=lambda path: path.stem)
@pytest.mark.parametrize("with_norms", [True, False])
def test_recorded_logs(path, with_norms):
    rows = [row if with_norms else row._replace(grad_norm=None) for row in read_loss_log(path).rows]
    found = diagnose(rows)
    assert found.diverged == path.name.startswith("diverged")
    if found.diverged:
        assert found.step <= next(row.step for row in rows if row.loss > 0.5) + 3
        scaled_down = [row._replace(loss=row.loss / 1000) for row in rows]
        assert diagnose(scaled_down).step == found.step  # no absolute threshold


@pytest.mark.parametrize("seed", range(10))
def test_timestep_noise_raises_no_alarm(seed):
    losses = noisy(2000, seed)
    assert not judged(losses, losses * np.random.default_rng(seed).lognormal(0, 0.7, 2000)).diverged


def test_what_recovers_raises_no_alarm():
    assert not judged([*smooth(40), 9.0, *smooth(3)]).diverged
    assert not judged([*smooth(40), 2.0, 3.0, 1.0, 0.5, 0.2, *smooth(30)]).diverged
    assert not judged(smooth(300) * np.geomspace(10, 0.05, 300)).diverged
    assert not judged(smooth(60), [math.inf] * 4 + [0.1] * 30 + [math.nan] + [0.1] * 25).diverged  # the scaler's skips


@pytest.mark.parametrize(
    ("losses", "norms", "seen", "by"),
    [
        ([*smooth(30), math.nan], None, "became nan", 30),
        ([*smooth(9), 0.14, 0.24, 0.5], None, "had risen", 11),
        ([*noisy(200), *smooth(20) * 10], None, "had risen", 203),
        (smooth(600) * np.geomspace(1, 3, 600), None, "climbed", 450),
        (smooth(60), [*smooth(40), *np.geomspace(0.3, 1e6, 20)], "gradient norm", 48),
        ([*noisy(30), *[0.0] * 20], None, "zero", 32),
        ([0.0] * 20, None, "zero", 2),
        (smooth(80), [0.1] * 20 + [math.inf] * 60, "overflowed", 45),
    ],
)
def test_each_kind_of_divergence(losses, norms, seen, by):
    found = judged(losses, norms)
    assert found.diverged and seen in found.reason and found.step <= by
    assert f"at step {found.step}. " in found.reason


def test_the_command_reads_tensorboard_and_exits_0_whatever_its_verdict(cli, tmp_path):
    with (tmp_path / "tb.csv").open("w") as file:
        csv.writer(file).writerows([["Wall time", "Step", "Value"], [1.7e9, 10, 0.1], [1.7e9, 20, "NaN"]])
    assert json.loads(cli("diagnose", "tb.csv", "--json")).items() >= {"diverged": True, "step": 20}.items()
    assert json.loads(cli("diagnose", LOGS[-1], "--json")) == {"diverged": False, "step": None, "reason": None}
    assert "can't be read" in cli("diagnose", "gone.csv", status=2)


@pytest.mark.parametrize("seed", range(6))
def test_no_step_that_raises_an_alarm_is_passed_over(seed):
    chance, alarms = np.random.default_rng(seed), 0
    losses, norms = (noisy(1500, seed), smooth(1500, seed))[:: 1 if seed % 2 else -1]
    for values in (losses, norms):
        for start in chance.integers(0, 1500, 8):
            values[start : start + chance.integers(1, 9)] *= chance.choice([0, 3, 30, 300])
    detector = Detector()
    for loss, norm, is_judged in zip(losses, norms, judged_steps := steps_to_judge(losses, norms), strict=True):
        if detector.observe(loss, norm):
            alarms += 1
            assert is_judged
    assert alarms and judged_steps.mean() < 0.5
