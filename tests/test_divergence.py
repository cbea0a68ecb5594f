"""The detector, in a trial and over logs."""

import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest

from search.diagnosis import diagnose
from search.loss_log import Row, read_loss_log
from trainable.divergence import Detector
from trainable.errors import InputError

LOGS = sorted((Path(__file__).parent / "fixtures" / "loss-logs").glob("*.csv"))


def noisy(count, seed=0):
    """Batch-1 diffusion loss: mostly the noise level that was drawn, between 0.02 and 0.7."""
    return 0.02 + 0.68 * np.random.default_rng(seed).random(count) ** 4


def smooth(count, seed=0):
    return 0.1 * np.exp(0.1 * np.random.default_rng(seed).standard_normal(count))


def judged(losses, norms=None):
    return diagnose(
        [Row(step, float(loss), None if norms is None else float(norms[step])) for step, loss in enumerate(losses)]
    )


@pytest.mark.parametrize("path", LOGS, ids=lambda path: path.stem)
@pytest.mark.parametrize("with_norms", [True, False])
def test_recorded_logs(path, with_norms):
    rows = [row if with_norms else row._replace(grad_norm=None) for row in read_loss_log(path)]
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


def test_in_a_trial_the_base_model_is_the_yardstick():
    def first_alarm(losses):
        detector = Detector(batch_size=4)
        return next((step for step, loss in enumerate(losses) if detector.observe(loss, 0.01)), None)

    assert first_alarm([30, 50, 60, 60]) <= 2  # with no healthy past to compare with
    assert first_alarm([1.1, 0.9, 40, 1.0, 0.8, 0.9]) is None
    assert first_alarm(np.geomspace(0.3, 0.9, 200)) is None  # worse than it was, and still better than the base
    assert Detector(4).observe(1.0, math.inf).kind == "non_finite"
    assert Detector(4).observe(1.0, math.inf, skipped=True) is None


def test_overfitting_is_not_divergence():
    assert Detector(4, losses=[0.3] * 10).observe_score(2.5, final=True) is None
    assert Detector(4, losses=[2.5] * 10).observe_score(2.5, final=True).kind == "blow_up"
    assert Detector(4, losses=[0.3] * 10).observe_score(0.0, final=False).kind == "collapse"


EXPECTED = [Row(500, 0.5, 2.0), Row(1000, 0.25, None)]
FORMS = {
    "plain": "step,loss,grad_norm\n500,0.5,2\n1000,0.25,\n",
    "windows": "\ufeffStep,Loss,Grad Norm\r\n\r\n500,0.5,2\r\n,,\r\n1000,0.25\r\n",
    "european": "sep=;\nMy run;;\nstep;loss;grad_norm\n500;0,5;2,0\n1.000;2,5E-01;\nMean;0,375;\n",
    "tabs, reversed": 'global_step\ttrain/loss\teval/loss\ttrain/grad_norm\n"1,000"\t0.25\t9\t\n500\t0.5\t9\t2\n',
    "resumed": "step,loss,grad_norm\n500,0.5,2\n1000,7,\nstep,loss,grad_norm\n1000,0.25,\n",
    "mlflow": (
        "Run,Run ID,metric,step,timestamp,value\na,1,train_loss,500,9,0.5\n"
        "a,1,grad_norm,500,9,2\na,1,val_loss,500,9,7\na,1,train_loss,1000,9,0.25\n"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_logs_as_people_save_them(tmp_path, form):
    (path := tmp_path / "log.csv").write_text(FORMS[form], newline="")
    assert read_loss_log(path) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "no header row"),
        ("step,loss\n", "no loss"),
        ("step,loss\n1,oops\n", "log.csv:2"),
        ("step,loss\n1,0,5\n", "more cells"),
        ("step,d_loss,g_loss\n1,2,3\n", "Rename"),
        ("run_id,key,value,step\na,loss,1,1\nb,loss,1,1\n", "several runs"),
    ],
)
def test_an_unclear_log_is_refused(tmp_path, text, message):
    (path := tmp_path / "log.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_loss_log(path)


def test_the_command_reads_tensorboard_and_exits_0_whatever_its_verdict(cli, tmp_path):
    with (tmp_path / "tb.csv").open("w") as file:
        csv.writer(file).writerows([["Wall time", "Step", "Value"], [1.7e9, 10, 0.1], [1.7e9, 20, "NaN"]])
    assert json.loads(cli("diagnose", "tb.csv", "--json")).items() >= {"diverged": True, "step": 20}.items()
    assert json.loads(cli("diagnose", LOGS[-1], "--json")) == {"diverged": False, "step": None, "reason": None}
    assert "can't be read" in cli("diagnose", "gone.csv", status=2)
