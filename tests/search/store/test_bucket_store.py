"""Sweeps whose results and data are in a bucket, on machines that share no disk."""

import threading
from pathlib import Path

import pytest
from safetensors.numpy import load_file

import search
from search.output.mlflow.ui import with_every_sweep
from search.store import lease
from search.store.bucket_store import store_at
from tests.support.sweeps import break_steps
from trainable.errors import InputError, SweepError
from trainable.formats.buckets import mirror_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_charts")]

RESULTS = ("--results", "s3://sweeps/my results")


def test_a_sweep_moves_between_machines_and_ends_as_on_one(
    s3, sweep_file, cli, model, tmp_path, monkeypatch, empty_store
):
    monkeypatch.setattr(
        "search.output.mlflow.embedded._create", lambda path: path.write_bytes(empty_store.read_bytes())
    )
    path = sweep_file("sd", samples={"count": 1, "steps": 1}, data={"class_prompt": "a toy", "num_class_images": 1})
    monkeypatch.setattr("trainable.training.warm_model._CLASS_IMAGE_STEPS", 1)
    cli("train", path)
    for name, folder in (("photos", tmp_path / "images"), ("model", model("sd"))):
        store_at(mirror_of("s3://sweeps")).copy_in(folder, name)
    command = ("train", path, *RESULTS, "--set", "data.path=s3://sweeps/photos", "--set", "model=s3://sweeps/model")
    with monkeypatch.context() as patch:
        break_steps(patch, KeyboardInterrupt(), after=5)
        cli(*command, status=130)
    s3.move_to_another_machine()
    assert "resumed" in (output := cli(*command)) and "The data was encoded already" in output
    assert "s3://sweeps/my results/sweep/report.html" in output and "machine-" not in output

    s3.move_to_another_machine()
    assert "Its score is" in cli("status", "sweep", *RESULTS)
    assert Path(cli("report", "sweep", *RESULTS).strip()).read_text().count("image/webp") >= 3
    cli("export", "sweep", "--output", "a.safetensors", "--dtype", "fp32", *RESULTS)
    local, remote = search.load("sweep").winner.weights, search.load("sweep", RESULTS[1]).winner.weights
    assert (
        len({tuple(each.tobytes() for each in load_file(file).values()) for file in (local, remote, "a.safetensors")})
        == 1
    )
    client = with_every_sweep(mirror_of(RESULTS[1]))
    runs = client.search_runs([client.get_experiment_by_name("sweep").experiment_id])
    assert len(runs) == 2 and all(client.list_artifacts(run.info.run_id, "images") for run in runs)
    assert "No mistakes" in cli("check", "s3://sweeps/my results/sweep/best/recipe.yaml")
    store_at(mirror_of("s3://sweeps")).write("beside.yaml", "model: model\ndata: {path: photos, prompt: a toy}")
    s3.move_to_another_machine()
    assert "5 images to train on" in cli("check", "s3://sweeps/beside.yaml")
    assert "The sweeps there are sweep" in cli("status", "other", *RESULTS, status=2)


def test_one_driver_at_a_time_and_a_dead_ones_lease_runs_out(s3, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.3)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 2)
    first = store_at(mirror_of("s3://sweeps/a"))
    s3.move_to_another_machine()
    second = store_at(mirror_of("s3://sweeps/a"))
    with first.lease():
        with pytest.raises(InputError, match="from another machine"), second.lease():
            pass
        first.write("mine", "")
        assert second.has_driver()
    assert not second.has_driver()
    with monkeypatch.context() as patch:
        patch.setattr(lease.Lease, "_keep", lambda _: None)  # as if it were cut off
        with first.lease(), second.lease(), pytest.raises(SweepError, match="Another run took"):
            first.write("late", "")
    assert not second.exists("late")


def test_a_store_that_goes_away_is_waited_for_and_a_missing_bucket_is_not(s3, cli, capsys):
    store = store_at(mirror_of("s3://sweeps/a"))
    store.write("before", "1")
    s3.__exit__()
    (back := threading.Timer(3, s3.__enter__)).start()
    store.write("during", "2")
    back.join()
    assert store.find("*") == ["before", "during"] and "doesn't answer" in capsys.readouterr().err
    assert "s3://missing can't be used" in cli("train", "cat", "--results", "s3://missing/x", status=1)


def test_a_pick_in_a_bucket_outlasts_more_training_on_another_machine(s3, sweep_file, cli, monkeypatch, empty_store):
    monkeypatch.setattr(
        "search.output.mlflow.embedded._create", lambda path: path.write_bytes(empty_store.read_bytes())
    )

    def winners_weights():
        return [each.tobytes() for each in load_file(search.load("sweep", RESULTS[1]).winner.weights).values()]

    path = sweep_file(samples={"count": 1, "steps": 1})
    cli("train", path, *RESULTS)
    cli("pick", "sweep", "--trial", 0, *RESULTS)
    chosen = winners_weights()
    s3.move_to_another_machine()
    assert "at 16 of 32 images" in cli("train", path, "--set", "search.max_images=32", *RESULTS)
    s3.move_to_another_machine()
    assert winners_weights() == chosen
    cli("pick", "sweep", "--clear", *RESULTS)
    assert winners_weights() != chosen
