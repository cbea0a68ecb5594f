"""Sweeps on real Ray, and what they survive."""

import os
import re
import time
from types import SimpleNamespace

import pytest
import torch
from ray import tune
from safetensors.torch import load_file

import search
from search.store.files import Store
from search.store.results import Results
from tests.support import tiny
from tests.support.processes import run, start, wait_for_exit
from tests.support.sweeps import assert_mlflow_matches, rows, sweep_here

pytestmark = pytest.mark.slow

RATES = {"learning_rate": {"loguniform": [1e-4, 3e-2]}}
ONE_SLOT = {"concurrent_trials": 1, "cpus_per_worker": 1}
ENDED = {"completed", "pruned"}


def test_one_slot_writes_the_records_that_the_tests_own_loop_does(sweep_file, tmp_path):
    """Most tests of sweeps use that loop. This has trials that diverge and are pruned, a repeat and a final round."""
    path = sweep_file(
        train={"method": "full", "learning_rate": 1e-4, "batch_size": 4},
        space={"learning_rate": {"loguniform": [1e-4, 10]}, "batch_size": [2, 4]},
        search={
            "trials": 8,
            "max_images": 32,
            "reduction_factor": 2,
            "confirm": 1,
            "confirm_seeds": 1,
            "max_drift": 99,
        },
        samples={"count": 1, "steps": 1},
        resources=ONE_SLOT,
    )
    log = run(path)
    assert not re.search("WARNING|Warning: (?!that is too few)|Traceback|pid=|INFO", log), log
    on_ray, here = (
        [record.model_dump(exclude={"seconds", "validation_seconds"}) for record in sweep.records.values()]
        for sweep in (Results.open(Store(tmp_path / "results" / "sweep")), sweep_here(path, "name=here"))
    )
    assert on_ray == here and {record["status"] for record in on_ray} == {"completed", "pruned", "diverged"}
    assert on_ray[-1]["repeat_of"] is not None and on_ray[-1]["final"]["drift"] > 0


@pytest.mark.thorough
def test_a_packed_sweep_by_pictures_runs_end_to_end_and_a_second_encodes_nothing(sweep_file, cli, tmp_path):
    path = sweep_file(
        "sdxl",
        space=RATES,
        search={"objective": "pictures", "trials": 3, "max_images": 24, "min_images": 12},
        samples={"prompts": ["sand"], "count": 1, "steps": 2, "likeness_model": str(tiny.dino(tmp_path / "dino"))},
        resources=ONE_SLOT | {"trials_per_worker": 2, "concurrent_trials": 2},
    )
    folder = tmp_path / "results" / "sweep"
    (folder.parent / "mlflow.db").unlink()
    log = run(path)
    assert "Encoded 8 images and prompts" in log and not re.search("WARNING|Warning|Traceback|pid=|INFO", log), log
    assert "2 at a time, 2 together on 1 CPU" in log and log.index("trial 1 started") < log.index("trial 0 completed")
    assert len(rows(folder)) == 3 and {row["status"] for row in rows(folder)} <= ENDED
    assert (folder / "best" / "pytorch_lora_weights.safetensors").exists() and (
        folder / "base" / "samples" / "00.png"
    ).exists()
    assert_mlflow_matches(folder)
    assert "The data was encoded already" in cli(
        "train", path, "--set", "name=second", "--set", "resources.trials_per_worker=1"
    )
    packed, alone = (Results.open(Store(folder.parent / name)).records for name in ("sweep", "second"))
    assert alone[0].evaluations[-1].score == pytest.approx(packed[0].evaluations[-1].score, abs=1e-5)
    for trial in tune.ExperimentAnalysis(folder / "tune").trials:
        assert trial.last_result["best_quality"] == pytest.approx(max(packed[int(trial.trial_id)].values.values()))


@pytest.mark.thorough
@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two cores")
def test_two_workers_match_one_on_an_uneven_batch(sweep_file, tmp_path):
    tiny.pictures(tmp_path / "images", 3)
    train = {"batch_size": 3, "lr_scheduler": "cosine", "warmup_images": 4}
    path = sweep_file(
        train=train,
        search={"max_images": 20, "min_images": 10},
        resources={"workers_per_trial": 2, "gpus_per_worker": 0},
    )
    assert "2 workers of" in run(path)
    two, one = Results.open(Store(tmp_path / "results" / "sweep")), sweep_here(path, "name=one")
    assert two.records[0].score == pytest.approx(one.records[0].score, abs=1e-6) and one.records[0].score < 0.999
    assert [point.learning_rate for point in two.records[0].curve] == [
        point.learning_rate for point in one.records[0].curve
    ]
    torch.testing.assert_close(*(load_file(each.weights(each.records[0])) for each in (two, one)), atol=1e-4, rtol=1e-3)


@pytest.mark.thorough
def test_a_set_up_error_in_a_worker_is_a_message(sweep_file, tmp_path):
    pipeline = tiny.ddpm()
    pipeline.unet.conv_out.bias.data += torch.nan
    pipeline.save_pretrained(tmp_path / "damaged")
    log = wait_for_exit(start(path := sweep_file(model="damaged", resources=ONE_SLOT)), path, status=2)
    assert "sweep.yaml:2: model: its loss is zero or not finite" in log and "Traceback" not in log
    assert_mlflow_matches(tmp_path / "results" / "sweep")


@pytest.mark.thorough
def test_max_hours_stops_a_sweep_which_goes_on_to_repeats_and_a_veto(own_ray, sweep_file, tmp_path):
    budget = {"searcher": "grid", "scheduler": "none", "max_images": 32, "confirm": 1, "confirm_seeds": 1}
    path = sweep_file(
        train={"learning_rate": 0},
        space={"learning_rate": [0.03]},
        search=budget | {"max_hours": 1, "max_drift": 1e-9},
        samples={"count": 1, "steps": 2},
        resources=ONE_SLOT,
    )

    class AnHourPasses(tune.Callback):
        def on_trial_start(self, iteration, trials, trial):
            if trial.trial_id == "0001":
                later = SimpleNamespace(monotonic=lambda: time.monotonic() + 3600, time=time.time)
                clock.setattr("search.runner.clock.time", later)

    with pytest.MonkeyPatch.context() as clock:
        stopped = search.run(path, tmp_path / "results", callbacks=[AnHourPasses()]).trials
    assert list(zip(stopped.status, stopped.images_seen, strict=True)) == [("completed", 32), ("interrupted", 8)]
    assert "search.max_hours" in stopped.reason[1]

    path.write_text(path.read_text().replace('"max_hours": 1', '"max_hours": 2'))
    results = search.run(path, tmp_path / "results")
    table = results.trials
    assert set(table.status) == {"completed"} and list(table.repeat_of[2:]) == [1, 0] and table.seed.nunique() == 2
    assert table.score[1] < table.score[0] == 1 and results.winner.trial == 0  # the better one drifted
    assert len(tune.ExperimentAnalysis(results.folder / "tune").trials) == 4
    assert_mlflow_matches(results.folder)
