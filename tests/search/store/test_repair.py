"""Whatever happens to a file in the results, no command crashes, and running again makes it whole."""

import random
import re
import shutil
import sqlite3
from contextlib import closing

import pytest
from safetensors.numpy import load_file

from search.output.mlflow.ui import with_every_sweep
from search.store.results import Results
from tests.support.shell import pasted
from tests.support.sweeps import assert_mlflow_matches, break_steps, mlflow_runs, rows, sweep_here

pytestmark = pytest.mark.usefixtures("no_charts")

RATES = {"learning_rate": {"loguniform": [1e-3, 3e-2]}}
HARMS = {
    "empty": lambda path: path.write_bytes(b""),
    "halved": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "gone": lambda path: path.unlink(),
}


def outcome(folder):
    weights = load_file(folder / "best" / "pytorch_lora_weights.safetensors")
    table = [(row["trial"], row["status"], row["score"]) for row in rows(folder)]
    pictures = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.png")}
    return table, {name: each.tobytes() for name, each in weights.items()}, pictures


def kind_of(path):
    return re.sub(r"[0-9a-f]{32}|\b[0-9a-f]{2}\b|\d+|\+.*(?=\.)", "", str(path))


def test_a_run_clears_what_a_kill_had_half_written(sweep_file):
    path = sweep_file(samples={"count": 0})
    folder = sweep_here(path).folder
    for parent in (folder, folder / "best", folder / "trials" / "0000"):
        (scratch := parent / f".{'a' * 32}.partial").mkdir()
        (scratch / "file").write_bytes(b"half a model")
    sweep_here(path)
    assert not list(folder.rglob("*.partial"))


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("name", ["trials/0000/record.json", "votes.json"])
def test_a_run_restores_a_spare_copy_so_that_a_later_loss_costs_nothing(sweep_file, cli, name, harm):
    folder = sweep_here(path := sweep_file(samples={"count": 0})).folder
    cli("pick", "sweep", "--trial", 0)
    HARMS[harm](folder / f"{name}.spare")
    sweep_here(path)
    (folder / name).unlink()
    said = cli("status", "sweep")
    assert "its spare copy was read" in said and "wins by your choice" in said


@pytest.mark.parametrize("trials_own_too", [False, True])
def test_a_damaged_copy_of_the_chosen_weights_is_made_anew_or_their_export_is_kept(sweep_file, cli, trials_own_too):
    path = sweep_file(samples={"count": 0})
    sweep = sweep_here(path)
    cli("pick", "sweep", "--trial", 0)
    [held] = (sweep.folder / "held").iterdir()
    whole = held.read_bytes()
    for file in [held, sweep.weights(sweep.records[0])][: 1 + trials_own_too]:
        HARMS["halved"](file)
    said = cli("train", path)
    assert ("The weights that you chose" in said) == trials_own_too != ("wins by your choice" in said)
    assert sweep.store.file(Results.open(sweep.store).records[0].weights.file).read_bytes() == whole


@pytest.mark.slow
@pytest.mark.parametrize(
    "harm", [pytest.param(each, marks=[pytest.mark.thorough] * (each != "halved")) for each in HARMS]
)
def test_each_kind_of_file(sweep_file, cli, tmp_path, empty_store, harm):
    path = sweep_file(space=RATES, search={"trials": 2, "min_images": 16}, samples={"count": 1, "steps": 1})
    folder, root = sweep_here(path).folder, tmp_path / "results"
    whole, chance = outcome(folder), random.Random(harm)
    files = sorted(each.relative_to(root) for each in root.rglob("*") if each.is_file() and "lock" not in each.name)
    chance.shuffle(files)
    by_kind = {kind_of(each): each for each in files}
    assert len(by_kind) > 15
    for number, file in enumerate(sorted(by_kind.values(), key=lambda each: each.suffix == ".db")):
        HARMS[harm](root / file)
        cli("status", "sweep"), cli("report", "sweep")
        output = cli("export", "sweep", "--output", f"{number}.safetensors", status=(0, 2))
        assert "Wrote" in output or "Running the sweep again" in output, file
        sweep_here(path)
        assert outcome(folder) == whole, file
    assert_mlflow_matches(folder)
    client, runs = mlflow_runs(folder)
    assert all(each.is_dir or each.file_size for run in runs for each in client.list_artifacts(run.info.run_id))


@pytest.mark.parametrize("harm", ["halved", "gone"])
def test_a_lost_checkpoint_and_cache_cost_only_time(sweep_file, cli, tmp_path, monkeypatch, harm):
    cli("train", path := sweep_file(), "--set", "name=straight")
    with monkeypatch.context() as patch:
        break_steps(patch, KeyboardInterrupt(), after=5)
        cli("train", path, status=130)
    HARMS[harm](tmp_path / "results" / "sweep" / "trials" / "0000" / "checkpoint.safetensors")
    HARMS["empty"](next((tmp_path / "results" / "cache").rglob("*.safetensors")))
    output = cli("train", path)
    assert "so it is trained from the start" in output and "1 damaged file of the cache again" in output
    assert outcome(tmp_path / "results" / "sweep") == outcome(tmp_path / "results" / "straight")


@pytest.mark.slow
def test_trials_whose_folders_or_records_are_lost_are_replaced(sweep_file, cli, tmp_path):
    folder = sweep_here(path := sweep_file(space=RATES, search={"trials": 4})).folder
    before = rows(folder)
    for trial in ("0000", "0003"):
        shutil.move(folder / "trials" / trial, tmp_path / trial)
    for record in folder.glob("trials/0001/record.json*"):
        HARMS["halved"](record)
    assert "0001/record.json is damaged or gone, so that trial is left out" in cli("status", "sweep")
    after = rows(sweep_here(path).folder)
    assert [row["trial"] for row in after] == ["0", "2", "4", "5"] and after[0]["score"] == before[0]["score"]
    assert list(folder.glob("damaged/0001-*/*.safetensors"))
    assert_mlflow_matches(folder)


def test_a_losers_deleted_weights_are_trained_again_as_advised(sweep_file, cli):
    sweep = sweep_here(sweep_file(space={"learning_rate": [1e-5]}, search={"trials": 2, "min_images": 16}))
    weights = load_file(path := sweep.weights(sweep.records[1]))
    path.unlink()
    [command] = re.findall(
        "`diffsweep (.*)`", cli("export", "sweep", "--trial", 1, "--output", "a.safetensors", status=2)
    )
    cli(*pasted(command))
    assert outcome(sweep.folder.with_name("sweep-1"))[1] == {name: each.tobytes() for name, each in weights.items()}


@pytest.mark.slow
def test_a_half_made_store_is_made_anew_for_every_sweep(sweep_file, cli, tmp_path):
    for name in "ab":
        cli("train", sweep_file(name=name))
    (database := tmp_path / "results" / "mlflow.db").unlink()
    with closing(sqlite3.connect(database)) as half_made:
        half_made.execute("CREATE TABLE experiments (experiment_id INTEGER)")
    with_every_sweep(database.parent)
    for name in "ab":
        assert_mlflow_matches(database.with_name(name))


def test_an_artifact_store_that_cannot_be_written_costs_no_run(sweep_file, cli, tmp_path):
    (blocker := tmp_path / "results" / "mlflow-artifacts").touch()
    assert "MLflow has every trial, but not all of their files" in cli("train", path := sweep_file())
    assert_mlflow_matches(folder := tmp_path / "results" / "sweep")
    blocker.unlink()
    assert "MLflow" not in cli("train", path)
    client, runs = mlflow_runs(folder)
    assert all(client.list_artifacts(run.info.run_id) for run in runs)
