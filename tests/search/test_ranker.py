"""`diffsweep rank`, and the other commands on what it leaves."""

import html
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import search
from search.planning.ranked_files import find_files
from search.runner.in_process import LocalRunner
from search.store.files import Store
from search.store.results import Results
from tests.support import tiny
from tests.support.rankings import LAYER, by_change, write_checkpoints, write_lora
from tests.support.sweeps import mlflow_runs, rows

pytestmark = pytest.mark.slow


@pytest.fixture
def path(sweep_file, tmp_path, monkeypatch):
    return by_change(sweep_file, tmp_path, monkeypatch, space={"lora_rank": [2, 4]})


@pytest.fixture
def jobs(monkeypatch):
    """Each judging job that is done. With a number in `jobs.limit`, Ctrl-C comes after so many."""

    class Jobs(list):
        limit = None

    done, judge = Jobs(), LocalRunner.judge

    def counting(runner, asked):
        for job in asked:
            if len(done) == done.limit:
                raise KeyboardInterrupt
            yield from judge(runner, [job])
            done.append((job.folder.name, job.strength, job.heat))

    monkeypatch.setattr(LocalRunner, "judge", counting)
    return done


def test_a_folder_is_ranked_and_every_command_works_on_it(path, cli, tmp_path):
    folder = write_checkpoints(tmp_path / "out", 5)
    shutil.copy(folder / "dog-100.safetensors", folder / "last.safetensors")
    (folder / "cut.safetensors").write_bytes((folder / "last.safetensors").read_bytes()[:-9])
    (folder / "old.ckpt").write_bytes(b"never opened")
    (folder / "optimizer.bin").write_bytes(b"no adapter")
    (folder / "dog-100-state").mkdir()
    write_lora(folder / "dog-100-state" / "model.safetensors", 1)
    write_lora(folder / "<b>flux.safetensors", 1, layer="lora_unet_double_blocks_0_img_attn_proj")
    output, results = cli("rank", path, "out"), tmp_path / "results" / "sweep"

    assert (
        "dog-100.safetensors wins, at strength 1.3. It is trial 7." in output and "has the weights of trial 7" in output
    )
    table = {row["file"].removeprefix(f"{folder}/"): row for row in rows(results)}
    assert [name for name, row in table.items() if row["status"] == "completed"] == [
        f"dog-{step}.safetensors" for step in (20, 40, 60, 80, 100)
    ]
    winner = table["dog-100.safetensors"]
    assert (winner["strength"], winner["lora_rank"], winner["learning_rate"], len(table)) == ("1.3", "2", "", 8)
    causes = {"cut.safetensors": "cut short", "old.ckpt": "a pickle", "<b>flux.safetensors": "for another model"}
    status, report = cli("status", "sweep"), (results / "report.html").read_text()
    for name, cause in causes.items():
        assert cause in table[name]["reason"] and name in status
        assert f"Left out: {name}. {table[name]['reason']}" in html.unescape(report).replace("<code>", "`").replace(
            "</code>", "`"
        )
        assert [path.read_bytes() for path in results.glob(f"left-out/*/{name}")] == [(folder / name).read_bytes()]
    assert "<b>flux" not in report and "baseline" not in status + report and "The first look" in report
    assert winner["file"] in (results / "best" / "source.txt").read_text()

    _, runs = mlflow_runs(results)
    [best] = [run for run in runs if run.data.tags.get("winner") == "true"]
    assert best.data.params["file"] == winner["file"] and best.data.metrics["quality"] == float(winner["quality"])
    assert [run.data.metrics["quality"] for run in runs if run.info.status == "FAILED"] == [-1] * 3

    cli("export", "sweep", "--format", "kohya", "--dtype", "fp32", "--output", "it.safetensors")
    exported, given = load_file(tmp_path / "it.safetensors"), load_file(folder / "dog-100.safetensors")

    def update(tensors):
        return tensors[f"{LAYER}.lora_up.weight"] @ tensors[f"{LAYER}.lora_down.weight"] * tensors[f"{LAYER}.alpha"]

    torch.testing.assert_close(update(exported), 1.3 * update(given))
    assert "a ranked file has none" in cli("export", "sweep", "--format", "ai-toolkit", "--output", "a.yaml", status=2)
    assert "a pickle" in cli("export", "sweep", "--trial", "8", "--output", "b.safetensors", status=2)

    assert "dog-20.safetensors wins by your choice" in cli("pick", "sweep", "--trial", "3")
    assert search.load("sweep").winner.recipe["lora_rank"] == 2
    assert "dog-20" in (results / "best" / "source.txt").read_text()
    assert "holds a ranking of files" in cli("run", path, status=2)


def test_its_pictures_are_those_of_the_stock_pipeline_with_the_file(path, cli, model, tmp_path):
    file = write_lora(tmp_path / "a.safetensors", 30)
    text_layer = "lora_te_text_model_encoder_layers_0_self_attn_out_proj"
    text = {f"{text_layer}.lora_down.weight": torch.randn(3, 16), f"{text_layer}.lora_up.weight": torch.randn(16, 3)}
    save_file(load_file(file) | text | {f"{text_layer}.alpha": torch.tensor(3.0)}, file)
    cli("rank", path, file, "--set", "samples.steps=2")
    pipeline = tiny.stock(model("sd"))

    def distance():
        [drawn] = pipeline("a sks toy", num_inference_steps=2, generator=torch.manual_seed(0)).images
        with Image.open(tmp_path / "results/sweep/trials/0001/samples/00.png") as ours:
            return np.abs(np.array(drawn, int) - np.array(ours)).max()

    assert distance() > 20
    pipeline.load_lora_weights(file)
    assert distance() <= 1


def test_it_carries_on_takes_more_files_and_draws_nothing_twice(path, cli, tmp_path, jobs):
    write_checkpoints(tmp_path / "out", 5)
    for jobs.limit in (2, 9):  # in the first look, and in the race
        cli("rank", path, "out", status=130)
        assert "Still to come" in cli("status", "sweep") and not (tmp_path / "results/sweep/best").exists()
    jobs.limit = None
    cli("rank", path, "out")
    # Only the set that an interruption had cut into is drawn again.
    assert len(jobs) - len(set(jobs)) <= 2 and search.load("sweep").winner.trial == 5

    jobs.clear()
    (tmp_path / "out").rename(tmp_path / "moved")
    cli("rank", path, "moved")
    assert jobs == []
    write_lora(tmp_path / "later.safetensors", 9)
    assert "later.safetensors wins" in cli("rank", path, "later.safetensors")
    assert {folder for folder, _, heat in jobs if not heat} == {"0006"}

    cli("rank", path, "moved", "later.safetensors", "--set", "name=at-once")
    stepwise, at_once = (search.load(name).trials[["quality", "strength"]] for name in ("sweep", "at-once"))
    assert stepwise.equals(at_once)


def test_a_file_that_makes_the_output_nan_never_wins(path, cli, tmp_path):
    """Its weights are finite, and its black pictures are the furthest from the base model's, as this judge likes."""
    write_lora(tmp_path / "good.safetensors", 1), write_lora(tmp_path / "huge.safetensors", 1e37)
    said = cli("rank", path, "good.safetensors", "huge.safetensors", "--set", "search.max_drift=100")
    assert "good.safetensors wins" in said and "huge.safetensors may not win: it makes the model's output NaN" in said


def test_keep_weights_never_deletes_the_only_copy_of_a_file(path, cli, tmp_path):
    folder = write_checkpoints(tmp_path / "out", 7)
    cli("rank", path, "out")
    (folder / "dog-20.safetensors").unlink()
    cli("rank", path, "out", "--set", "search.keep_weights=0")
    copies = (tmp_path / "results" / "sweep").glob("trials/*/*.safetensors")
    assert sorted(int(copy.parent.name) for copy in copies) == [1, 4, 5, 6, 7]


def test_a_file_that_was_left_out_is_taken_once_it_is_whole(path, cli, tmp_path):
    file = tmp_path / "a.safetensors"
    file.write_bytes(b"")
    assert "No file can win" in cli("rank", path, file, status=1)
    write_lora(file, 1)
    assert "a.safetensors wins" in cli("rank", path, ".")
    assert len(Results.open(Store(tmp_path / "results" / "sweep")).records) == 1  # and nothing of the results' own


def test_a_file_that_moves_keeps_its_trial_and_one_that_is_overwritten_gets_another(path, cli, tmp_path):
    folder = write_checkpoints(tmp_path / "out", 2)
    cli("rank", path, "out")
    (folder / "dog-20.safetensors").rename(folder / "sampler_test.safetensors")
    write_lora(folder / "dog-40.safetensors", 3)
    cli("rank", path, "out")
    files = {row["trial"]: row["file"] for row in rows(tmp_path / "results" / "sweep")}
    assert len(files) == 3 and files["1"].endswith("sampler_test.safetensors") and "dog-40" in files["3"]


def test_mistakes_are_refused_before_anything_is_written(path, cli, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    write_checkpoints(tmp_path / "out", 3)
    monkeypatch.setattr("search.planning.ranked_files.MAX_FILES", 2)
    for given, cause in {"gone": "doesn't exist", "empty": "holds no", "s3://b/x": "address", "out": "over 2"}.items():
        assert cause in cli("rank", path, given, status=2)
    assert not (tmp_path / "results" / "sweep").exists()
    cli("train", path, "--set", "search.objective=loss")
    assert "holds a sweep. To rank files beside it" in cli("rank", path, "out/dog-20.safetensors", status=2)
    assert "wins" in cli("rank", path, "results/sweep/best", "--set", "name=ANOTHER")


def test_a_linked_folder_is_searched_and_the_results_own_files_are_not(path, cli, tmp_path):
    write_checkpoints(tmp_path / "out", 1)
    elsewhere = write_checkpoints(tmp_path / "elsewhere", 1)
    for name, target in {"run2": elsewhere, "latest": tmp_path / "out", "above": tmp_path}.items():
        (tmp_path / "out" / name).symlink_to(target)
    (elsewhere / "back").symlink_to(tmp_path / "out")
    results = tmp_path / "results"
    found = find_files([tmp_path / "out"], results, results / "sweep")
    assert found == [tmp_path / "out" / name for name in ("dog-20.safetensors", "run2/dog-20.safetensors")]
    cli("rank", path, "out")
    theirs = write_lora(results / "theirs.safetensors", 2)
    assert find_files([results], results, results / "sweep") == [theirs]


def test_judging_another_trainers_edit_for_krea_says_what_is_left_out(sweep_file, cli, tmp_path):
    path = sweep_file("krea2_edit", samples={"likeness_model": str(tiny.dino(tmp_path / "dino"))})
    layer = "transformer.transformer_blocks.0.attn.to_q"
    save_file(
        {f"{layer}.lora_A.weight": torch.ones(2, 32), f"{layer}.lora_B.weight": torch.ones(32, 2)}, "a.safetensors"
    )
    assert "kv_cache" not in cli("check", path)
    assert "without ai-toolkit's kv_cache" in cli("rank", path, "a.safetensors", "--set", "samples.steps=1")
