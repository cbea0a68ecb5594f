"""Trainers' own logs, as TensorBoard's writer and SQLite leave them while a run goes on."""

import json
import math
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from tensorboardX import SummaryWriter

from search.trainers.loss_log import LogRow, read_loss_log
from trainable.errors import InputError

EXPECTED = [LogRow(1, 0.5, None), LogRow(2, 0.25, None), LogRow(3, 0.125, None)]


def write_events(folder, losses, tag="loss/current", others=("loss/average", "lr/unet"), suffix=""):
    with SummaryWriter(str(folder), filename_suffix=suffix) as writer:
        writer.add_image("sample", np.zeros((3, 4, 4)), 0)
        for step, loss in losses.items():
            writer.add_scalar(tag, loss, step)
            for other in others:
                writer.add_scalar(other, 7, step)
    return max(folder.iterdir())


@pytest.mark.parametrize(
    ("tag", "others"),
    [
        ("loss/current", ["loss/average", "loss/epoch_average", "max_norm/max_key_norm"]),
        ("loss/train_step", ["smooth_loss/train_step", "loss/validation_step/dog"]),
        ("loss", ["lr"]),
    ],
    ids=["sd-scripts", "OneTrainer", "diffusers"],
)
def test_events_are_read_from_their_file_or_any_folder_above_it(tmp_path, tag, others):
    file = write_events(tmp_path / "logs" / "run", {1: 0.5, 2: 0.25, 3: 0.125}, tag, others)
    assert read_loss_log(file).rows == read_loss_log(tmp_path / "logs").rows == EXPECTED


def test_a_resumed_run_replaces_what_it_abandoned_and_a_half_written_event_is_passed_over(tmp_path):
    write_events(tmp_path / "run", {1: 0.5, 2: 9, 3: 9, 4: 9}, suffix=".0")
    file = write_events(tmp_path / "run", {2: 0.25, 3: 0.125, 4: 1}, others=(), suffix=".1")
    file.write_bytes(file.read_bytes()[:-9])
    assert read_loss_log(tmp_path / "run").rows == EXPECTED


def test_ai_toolkits_open_database_is_read_whole_and_left_as_it_is(tmp_path, cli):
    folder = tmp_path / "dog"
    folder.mkdir()
    with closing(sqlite3.connect(folder / "loss_log.db", isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode=WAL")
        database.execute("CREATE TABLE metrics (step INTEGER, key TEXT, value_real REAL, value_text TEXT)")
        rows = [(row.step, key, row.loss) for row in EXPECTED for key in ("learning_rate", "loss/loss")]
        database.executemany("INSERT INTO metrics VALUES (?, ?, ?, NULL)", rows)
        before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
        assert read_loss_log(folder).rows == EXPECTED
        assert before == {path: path.stat().st_mtime_ns for path in folder.iterdir()}

        broken = [(step, "loss/loss", math.nan) for step in range(4, 20)]
        database.executemany("INSERT INTO metrics VALUES (?, ?, ?, NULL)", broken)
        assert json.loads(cli("diagnose", folder / "loss_log.db", "--json"))["diverged"]


def test_what_cant_be_judged_is_refused_with_its_cause(tmp_path):
    for run in ("first", "second"):
        write_events(tmp_path / "logs" / run, {1: 0.5}, tag="lr", others=())
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.db").write_text("no database" * 20)
    causes = {
        "logs": "several runs. Name one of them: .*first and .*second",
        "logs/first": "has no loss. It has lr",
        "empty": "holds no TensorBoard events",
        "text.db": "can't be read as ai-toolkit's",
        "gone.db": "No such file|cannot find the file|File not found",  # as Linux, Windows and Wine put it
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_loss_log(tmp_path / name)
