"""Reading a training log."""

import json

import pytest

from search.trainers.loss_log import LogRow, read_loss_log
from tests.support import ROOT
from trainable.errors import InputError

EXPECTED = [LogRow(500, 0.5, 2.0), LogRow(1000, 0.25, None)]
FORMS = {
    "plain": "step,loss,grad_norm\n500,0.5,2\n1000,0.25,\n",
    "windows": "\ufeffStep,Loss,Grad Norm\r\n\r\n500,0.5,2\r\n,,\r\n1000,0.25\r\n",
    "european": "sep=;\nMy run;;\nstep;loss;grad_norm\n500;0,5;2,0\n1.000;2,5E-01;\nMean;0,375;\n",
    "tabs, reversed": 'global_step\ttrain/loss\teval/loss\ttrain/grad_norm\n"1,000"\t0.25\t9\t\n500\t0.5\t9\t2\n',
    "resumed": "step,loss,grad_norm\n500,0.5,2\n1000,7,\nstep,loss,grad_norm\n1000,0.25,\n",
    "w&b": (
        '"Step","test-max - loss","test-max - loss__MIN","test-max - val_loss","test-max - grad_norm"\n'
        '"500","0.5","0.5","7","2"\n"1000","0.25","0.25","",""\n'
    ),
    "totals": "note,step,loss,grad_norm\n,500,0.5,2\n,1000,0.25,\nTotal,1500,0.75,2\n,Total (2),0.75,\n",
    "named rows": "phase,step,Loss - smoothed,grad_norm\nminsnr5,500,0.5,2\nmaxres,1000,0.25,\nTotal,1500,0.75,\n",
    "mlflow": (
        "Run,Run ID,metric,step,timestamp,value\na,1,train_loss,500,9,0.5\n"
        "a,1,grad_norm,500,9,2\na,1,val_loss,500,9,7\na,1,train_loss,1000,9,0.25\n"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_logs_as_people_save_them(tmp_path, form):
    (path := tmp_path / "log.csv").write_text(FORMS[form], encoding="utf-8", newline="")
    assert read_loss_log(path) == (EXPECTED, "step")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "no header row"),
        ("step,loss\n", "no loss"),
        ("step,loss\n1,oops\n", "log.csv:2"),
        ("step,loss\n1,0,5\n", "more cells"),
        ("Step,a - loss,b - loss\n1,2,3\n", "several runs"),
        ("step,d_loss,g_loss\n1,2,3\n", "Rename"),
        ("run_id,key,value,step\na,loss,1,1\nb,loss,1,1\n", "several runs"),
    ],
)
def test_an_unclear_log_is_refused(tmp_path, text, message):
    (path := tmp_path / "log.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_loss_log(path)


def test_tensorboards_value_is_the_loss_beside_any_other_column(tmp_path):
    (path := tmp_path / "log.csv").write_text("Wall time,Step,Value,Smoothed\n1.7e9,500,0.5,9\n")
    assert read_loss_log(path).rows == [LogRow(500, 0.5, None)]


def test_a_log_without_steps_is_reported_by_what_it_has(cli, tmp_path):
    (tmp_path / "epochs.csv").write_text("epoch,loss\n0.5,0.1\n2,0.1\n2,nan\nTotal,9\n")
    found = json.loads(cli("diagnose", "epochs.csv", "--json"))
    assert found["diverged"] and found["step"] is None and "at epoch 2." in found["reason"]
    (tmp_path / "bare.csv").write_text("loss\n\n0.1\n0.1\n")
    assert "from row 1 to 2" in cli("diagnose", "bare.csv")


@pytest.mark.parametrize(("name", "step"), [("resumed-early.csv", 620), ("resumed.csv", 1120)])
@pytest.mark.parametrize("arranged", ["as written", "by step", "newest first, with no time"])
def test_the_rows_that_a_resumed_run_abandoned_do_not_count(cli, tmp_path, name, step, arranged):
    header, *rows = [line.split(",") for line in (ROOT / "tests/fixtures/resumed-logs" / name).read_text().splitlines()]
    tables = {
        "as written": [header, *rows],
        "by step": [header, *sorted(rows, key=lambda row: int(row[1]))],
        "newest first, with no time": [row[1:] for row in [header, *rows[::-1]]],
    }
    (tmp_path / "log.csv").write_text("\n".join(map(",".join, tables[arranged])))
    assert json.loads(cli("diagnose", "log.csv", "--json"))["step"] == step


def test_steps_that_start_anew_in_each_epoch_are_no_resumed_run(tmp_path):
    (path := tmp_path / "log.csv").write_text("epoch,step,loss\n0,1,4\n0,2,3\n1,1,2\n1,2,1\n")
    assert [row.loss for row in read_loss_log(path).rows] == [4, 3, 2, 1]
