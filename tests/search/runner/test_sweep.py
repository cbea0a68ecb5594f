"""Whole sweeps through the real driver, records and MLflow, with their trials in this process."""

import errno
import signal

import pytest
from safetensors import safe_open

import search
from search.store.files import Store
from search.verdict.decision import decide
from tests.support import tiny
from tests.support.plans import plan_of
from tests.support.sweeps import assert_mlflow_matches, break_steps, mlflow_runs, rows, sweep_here
from trainable.errors import InputError, SweepError

RATES = {"learning_rate": {"loguniform": [1e-4, 1e-1]}}


def test_the_winning_recipe_reproduces_its_score(sweep_file, cli, tmp_path):
    space = RATES | {"batch_size": [1, 3], "lora_rank": [2, 8], "optimizer": ["adamw", "lion"]}
    sweep = sweep_here(
        sweep_file(
            space=space, train={"learning_rate": 1e-5, "lr_scheduler": "cosine"}, search={"trials": 6, "seed": 3}
        )
    )
    winner = decide(sweep).winner.first
    assert winner.trial != 0 and "pruned" in {row["status"] for row in rows(sweep.folder)}
    assert not list(sweep.folder.rglob("checkpoint.safetensors"))
    cli("train", sweep.folder / "best" / "recipe.yaml")
    assert float(rows(tmp_path / "results" / "sweep-best")[0]["score"]) == winner.score
    assert f"Trial {winner.trial} wins" in cli("status", "sweep")
    assert "holds a whole sweep" in cli("train", "sweep.yaml", status=2)

    assert_mlflow_matches(sweep.folder)
    client, runs = mlflow_runs(sweep.folder)
    [run], [parent] = (
        [run for run in runs if run.data.tags.get("winner") == tag] for tag in ("true", str(winner.trial))
    )
    assert (
        run.info.run_name.startswith(f"winner {winner.trial:02} lr ")
        and float(run.data.params["learning_rate"]) == winner.recipe.learning_rate
    )
    assert [(each.step, each.value) for each in client.get_metric_history(run.info.run_id, "val_score")] == [
        (each.images, each.score) for each in winner.evaluations
    ]
    assert {each.path for each in client.list_artifacts(run.info.run_id)} == {
        "recipe.yaml",
        "pytorch_lora_weights.safetensors",
    }
    assert run.data.metrics["place"] == 1 and "Its score is" in parent.data.tags["mlflow.note.content"]
    adapters = client.download_artifacts(run.info.run_id, "pytorch_lora_weights.safetensors"), sweep.folder / "best"
    in_mlflow, in_best = (safe_open(each, "np") for each in (adapters[0], *adapters[1].glob("*.safetensors")))
    assert in_mlflow.metadata() == in_best.metadata()
    assert {each.path for each in client.list_artifacts(parent.info.run_id)} >= {"sweep.yaml", "report.html"}


def test_a_sweep_in_which_everything_diverges_exits_1_with_advice(sweep_file, cli):
    path = sweep_file(
        train={"method": "full", "learning_rate": 5}, space={"learning_rate": [7, 10]}, search={"trials": 3}
    )
    sweep = sweep_here(path)
    output = cli("run", path, status=1)
    assert (
        "No trial gave a usable result." in output
        and "3 diverged." in output
        and "space.learning_rate={loguniform:" in output
    )
    assert not (sweep.folder / "best").exists()
    assert_mlflow_matches(sweep.folder)


def test_a_second_driver_is_refused(sweep_file):
    folder = plan_of(path := sweep_file()).folder
    with Store(folder).driver_lock(), pytest.raises(InputError, match="another process"):
        sweep_here(path)


@pytest.mark.slow
def test_a_space_that_is_used_up_ends_the_search_and_each_recipe_is_repeated_once(sweep_file, cli):
    path = sweep_file(space={"learning_rate": [0.01, 0.003]}, search={"trials": 6, "confirm": 3})
    assert "2 trials of" in (plan := cli("check", path)) and "then 4 more of full length" in plan
    table = rows(sweep_here(path, "search.scheduler=none", "search.min_images=16").folder)
    assert sorted(row["repeat_of"] for row in table) == ["", "", "0", "0", "1", "1"]
    assert len({row["seed"] for row in table}) == 3 and len({row["score"] for row in table}) == 6


def test_finalists_get_samples_and_checks_and_drift_can_veto(sweep_file, tmp_path):
    samples = {
        "prompts": ["a sks toy", "a sks toy on a beach"],
        "steps": 2,
        "likeness": True,
        "likeness_model": str(tiny.dino(tmp_path / "dino")),
    }
    path = sweep_file(
        "sd",
        train={"learning_rate": 0},
        space={"learning_rate": [0.02]},
        search={"trials": 2, "objective": "loss"},
        samples=samples,
    )
    sweep = sweep_here(path)
    base, unchanged, winner = (
        sorted((folder / "samples").iterdir())
        for folder in (sweep.folder / "base", *sorted(sweep.folder.glob("trials/*")))
    )
    assert (
        [file.read_bytes() for file in base]
        == [file.read_bytes() for file in unchanged]
        != [file.read_bytes() for file in winner]
    )
    checks = sweep.records[1].final
    assert sweep.records[0].final.drift == 0 < checks.drift
    photos = [example.picture().image for example in plan_of(path).dataset.training]
    in_python = search.judge(winner, photos, likeness_model=samples["likeness_model"])
    assert (checks.likeness, checks.copying) == pytest.approx((in_python.likeness.mean(), in_python.copying.max()))
    assert checks.likeness != sweep.records[0].final.likeness == sweep.manifest.base_judgement.likeness
    client, runs = mlflow_runs(sweep.folder)
    assert all(len(client.list_artifacts(run.info.run_id, "images")) == 3 for run in runs)  # sheet, preview, prompts

    vetoed = sweep_here(path, f"search.max_drift={checks.drift / 2}")
    assert decide(vetoed).winner.first.trial == 0 and "# Trial 0" in (sweep.folder / "best" / "recipe.yaml").read_text()


def test_a_fault_in_every_trial_stops_the_sweep_and_they_run_once_it_is_mended(sweep_file, monkeypatch, tmp_path):
    path, folder = sweep_file(space=RATES, search={"trials": 5}), tmp_path / "results" / "sweep"
    with (
        monkeypatch.context() as patch,
        pytest.raises(SweepError, match="last 3 trials all failed: ValueError: no luck"),
    ):
        break_steps(patch, ValueError("no luck at https://me:hunter2@host/ with hf_" + "a" * 30))
        sweep_here(path)
    assert [row["status"] for row in rows(folder)] == ["failed"] * 3
    assert not any(
        b"hunter2" in file.read_bytes() or b"hf_aaa" in file.read_bytes()
        for file in folder.parent.rglob("*")
        if file.is_file()
    )
    assert {row["status"] for row in rows(sweep_here(path).folder)} <= {"completed", "pruned"}
    assert_mlflow_matches(folder)


def test_a_full_disk_is_a_clear_error_and_loses_nothing(sweep_file, cli, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        break_steps(patch, OSError(errno.ENOSPC, "No space left on device"), after=5)
        assert "The disk is full" in cli("train", path := sweep_file(), status=1)
    assert [(row["status"], row["images_seen"]) for row in rows(tmp_path / "results" / "sweep")] == [
        ("interrupted", "8")
    ]
    assert "resumed" in cli("train", path)


@pytest.mark.slow
def test_max_hours_stops_a_sweep_which_can_then_go_on(sweep_file, cli):
    path = sweep_file(space=RATES, search={"trials": 200, "max_hours": 0.0005})
    stopped = rows(sweep_here(path).folder)
    assert len(stopped) < 200 and "running" not in {row["status"] for row in stopped}
    assert "search.max_hours" in cli("status", "sweep")
    assert (
        len(rows(sweep_here(path, "search.max_hours=", f"search.trials={len(stopped) + 1}").folder)) == len(stopped) + 1
    )


def test_export_warns_of_a_leader_that_may_yet_be_vetoed(sweep_file, cli, monkeypatch):
    monkeypatch.setattr("search.runner.in_process.LocalRunner.judge", lambda *_: signal.raise_signal(signal.SIGINT))
    cli("train", sweep_file(search={"max_drift": 1e-9}), status=130)
    assert "Still to come: the check against search.max_drift" in cli("export", "sweep", "--output", "a.safetensors")


@pytest.mark.parametrize(("method", "key", "others"), [("full", None, 0), ("lora", 1, 1), ("lora", None, 7)])
def test_losers_weights_are_bounded(sweep_file, cli, method, key, others):
    rates = {"learning_rate": {"uniform": [1e-4, 1e-3]}}
    search = {"trials": 7, "max_images": 4, "min_images": 4, "keep_weights": key}
    sweep = sweep_here(sweep_file(train={"method": method, "learning_rate": 1e-6}, space=rates, search=search))
    kept = [each.trial for each in sweep.by_standing if sweep.has_weights(each)]
    assert kept == [*(each.trial for each in sweep.by_standing[:-1][: 3 + others]), 0]
    if others == 7:
        assert (
            len(
                list(
                    sweep_here(sweep.folder.parents[1] / "sweep.yaml", "search.keep_weights=0").folder.glob(
                        "trials/*/*.safetensors"
                    )
                )
            )
            == 4
        )
    if others < 3:
        loser = sweep.by_standing[-2].trial
        assert "search.keep_weights" in cli("export", "sweep", "--trial", loser, "--output", "a.safetensors", status=2)
