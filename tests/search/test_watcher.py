"""`diffsweep watch`, on runs that the tests write as each trainer would. The brightest samples are the best."""

import itertools
import json
import math
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import search
from search import watcher
from search.store.locations import find_sweep
from search.tools.pick.choosing import pick_by_number
from tests.support import tiny
from tests.support.other_trainers import PROMPTS, by_brightness
from tests.support.rankings import write_lora
from tests.support.shell import pasted
from tests.support.sweeps import mlflow_runs, rows
from tests.support.trainer_layouts import LAYOUTS, Kohya

RISE_AND_FALL = [0.2, 0.5, 0.7, 0.9, 0.6, 0.4, 0.3, 0.25]


class Trainer:
    def __init__(self, folder, kind=Kohya, name="dog", start=1.7e9):
        self.layout, self.step = kind(folder, name, itertools.count(start, 60).__next__), 0

    def draw(self, level):
        levels = (level + 0.01 * (-1) ** (self.step // 10 + number) for number in range(len(PROMPTS)))
        return self.layout.draw(self.step, [Image.new("L", (16, 16), round(255 * max(0, each))) for each in levels])

    def reach(self, level, is_final=False, loss=0.1):
        """Trains to the next checkpoint, and returns its file."""
        for _ in range(10):
            self.step += 1
            self.layout.log(self.step, loss)
        self.draw(level)
        return self.layout.save(self.step, {"level": np.full(50, level, np.float32)}, is_final)

    def train(self, levels, ends=False, draws_the_base=True):
        if draws_the_base:
            self.draw(-1)
        return [self.reach(level, ends and number == len(levels)) for number, level in enumerate(levels, 1)]


@pytest.fixture
def dog(tmp_path, monkeypatch, empty_store):
    """dog.yaml, with photos and prompts and no model."""
    tiny.pictures(tmp_path / "photos")
    (tmp_path / "results").mkdir()
    shutil.copy(empty_store, tmp_path / "results")
    content = {
        "data": {"path": "photos", "prompt": "a sks toy", "resolution": 16},
        "search": {"objective": by_brightness(tmp_path, monkeypatch)},
        "samples": {"prompts": PROMPTS},
    }
    (tmp_path / "dog.yaml").write_text(json.dumps(content))
    return tmp_path / "results" / "dog"


@pytest.fixture
def between_looks(monkeypatch):
    """Does each of these in turn, in the place of a pause, and then presses Ctrl-C."""

    def script(*steps):
        left = list(steps)

        def pause():
            if not left:
                raise KeyboardInterrupt
            left.pop(0)()

        monkeypatch.setattr(watcher, "_pause", pause)

    return script


def best(folder):
    return (folder / "best" / "pytorch_lora_weights.safetensors").read_bytes()


def state_of(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_keeps_the_peak_of_each_trainers_run_and_writes_nothing_there(tmp_path, dog, cli, layout):
    files = Trainer(tmp_path / "out", LAYOUTS[layout]).train(RISE_AND_FALL)
    before = state_of(tmp_path / "out")
    output = cli("watch", "dog.yaml", "out", "--once")
    assert f"The run has peaked. Keep {files[3].name}" in output and "You can stop the trainer" in output
    assert "From 2 samples a checkpoint, the chance" in output and "No log" not in output
    assert best(dog) == files[3].read_bytes() and state_of(tmp_path / "out") == before


def test_every_command_works_on_its_results(tmp_path, dog, cli):
    files = Trainer(tmp_path / "out").train(RISE_AND_FALL, ends=True)
    assert "had peaked before it ended" in cli("watch", "dog.yaml", "out")
    assert "quality is" not in cli("watch", "dog.yaml", "out").partition("Winner")[0]  # nothing is judged twice
    assert re.search(r"4 +winner +step 40", cli("status", "dog"))
    assert search.load("dog").winner.weights.read_bytes() == files[3].read_bytes()
    assert "The course of the run" in (dog / "report.html").read_text()
    assert [row["file"] for row in rows(dog)] == list(map(str, files))

    cli("export", "dog", "--output", "kept.safetensors")
    assert (tmp_path / "kept.safetensors").read_bytes() == files[3].read_bytes()
    assert "Leave --strength out" in cli("export", "dog", "--output", "x.safetensors", "--strength", 2, status=2)
    assert files[0].name in cli("export", "dog", "--output", "x.safetensors", "--trial", 1, status=2)
    assert "no model to draw with" in cli("sample", "dog", "--output", "x.png", status=2)
    assert "holds a watched run" in cli("rank", "dog.yaml", files[0], status=2)

    assert "by your choice" in cli("pick", "dog", "--trial", 3)
    assert best(dog) == files[2].read_bytes()
    _, runs = mlflow_runs(dog)
    [winner] = [run for run in runs if run.data.tags.get("winner") == "true"]
    assert (len(runs), winner.data.params["step"]) == (9, "30")


def test_it_follows_a_run_that_deletes_its_files_and_a_pick_meanwhile_holds(tmp_path, dog, cli, between_looks):
    trainer, kept = Trainer(tmp_path / "out"), []
    (tmp_path / "out").mkdir()

    def reach(level, is_final=False):
        for old in (tmp_path / "out").glob("*.safetensors"):
            old.unlink()
        kept.append(trainer.reach(level, is_final).read_bytes())

    def pick():
        assert best(dog) == kept[3]
        pick_by_number(find_sweep("dog", None), 3)

    steps = [lambda level=level: reach(level) for level in RISE_AND_FALL[:6]]
    between_looks(lambda: trainer.draw(-1), *steps, pick, lambda: reach(0.3, is_final=True), lambda: None)
    output = cli("watch", "dog.yaml", "out")
    states = re.findall(r"^(It is too early|The run is still improving|The run has peaked)", output, re.MULTILINE)
    assert "Waiting for them" in output and states[0] == "It is too early" and "still improving" in states[2]
    assert output.index("The run has peaked") < output.index("At step 70")
    assert best(dog) == kept[2]
    assert "Keep dog-step00000040" in cli("pick", "dog", "--clear") and best(dog) == kept[3]


def test_half_written_files_are_waited_for(tmp_path, dog, cli, between_looks):
    trainer = Trainer(tmp_path / "out")
    first, second = trainer.train([0.3, 0.9])
    sample = max((tmp_path / "out/sample").glob("*_000020_*"))
    whole = {path: path.read_bytes() for path in (sample, second)}
    for path, content in whole.items():
        path.write_bytes(content[:-30])

    def finish(path, judged):
        assert (len(rows(dog)), best(dog)) == (judged, first.read_bytes())
        path.write_bytes(whole[path])

    between_looks(lambda: finish(sample, 1), lambda: finish(second, 2))
    assert "Winner" in cli("watch", "dog.yaml", "out", status=130)
    assert best(dog) == whole[second]


def test_only_the_best_few_are_copied(tmp_path, dog, cli):
    Trainer(tmp_path / "out").train([*RISE_AND_FALL, 0.2, 0.2])
    cli("watch", "dog.yaml", "out", "--once")
    copies = sorted(int(path.parent.name) for path in dog.glob("trials/*/*.safetensors"))
    assert copies == [2, 3, 4, 5, 6, 10]


def test_a_peak_whose_file_was_deleted_is_named_and_the_next_best_is_kept(tmp_path, dog, cli):
    files = Trainer(tmp_path / "out").train(RISE_AND_FALL)
    files[3].unlink()
    assert "step 40 were better, but its weights were gone" in cli("watch", "dog.yaml", "out", "--once")
    assert best(dog) == files[2].read_bytes()


def test_a_run_that_starts_again_under_its_name_loses_no_earlier_best(tmp_path, dog, cli):
    earlier_best = Trainer(tmp_path / "out").train([0.5, 0.9, 0.6])[1].read_bytes()
    cli("watch", "dog.yaml", "out", "--once")
    Trainer(tmp_path / "out", start=1.8e9).train([0.1, 0.2, 0.3, 0.4])
    output = cli("watch", "dog.yaml", "out", "--once")
    assert "still improving. Keep dog-step00000020.safetensors (since overwritten)" in output
    assert best(dog) == earlier_best


def test_a_final_file_that_a_longer_run_replaces_isnt_taken_for_the_earlier_checkpoint(tmp_path, dog, cli):
    trainer = Trainer(tmp_path / "out", LAYOUTS["ai-toolkit"])
    first_final = trainer.train([0.3, 0.6, 0.95], ends=True)[-1].read_bytes()
    cli("watch", "dog.yaml", "out", "--once")
    trainer.train([0.5, 0.3, 0.2], ends=True, draws_the_base=False)
    assert "Keep dog.safetensors (since overwritten), from step 30" in cli("watch", "dog.yaml", "out", "--once")
    assert best(dog) == first_final
    (dog / "trials/0003/pytorch_lora_weights.safetensors").unlink()
    assert "from step 20" in cli("watch", "dog.yaml", "out", "--once")


def test_earlier_leaders_leave_no_files_behind_and_a_fall_is_no_improvement(tmp_path, dog, cli):
    trainer = Trainer(tmp_path / "out")
    trainer.draw(-1)
    for level in (0.2, 0.4, 0.9, 0.5):
        trainer.reach(level)
        output = cli("watch", "dog.yaml", "out", "--once", "--set", "search.keep_weights=0")
    assert "may have peaked" in output and len(list(dog.rglob("*.safetensors"))) == 3

    assert "holds no checkpoint's samples" in cli("watch", "dog.yaml", "photos", "--once", status=1)
    (tmp_path / "bad.csv").write_text("a,b\n1,2\n")
    assert "bad.csv" in cli("watch", "dog.yaml", "out", "--log", "bad.csv", status=2)
    Trainer(tmp_path / "out", start=1.8e9).train([0.1])
    assert "are of other prompts" in cli("watch", "dog.yaml", "out", "--set", "samples.prompts=[a, b]", status=2)


def test_a_divergence_is_read_from_a_log_that_lies_elsewhere(tmp_path, dog, cli):
    trainer = Trainer(tmp_path / "out")
    files = trainer.train([0.3, 0.6])
    trainer.reach(0, loss=math.nan)
    (tmp_path / "out/logs").rename(tmp_path / "logs")
    assert "No log of the loss" in cli("watch", "dog.yaml", "out", "--once")
    output = cli("watch", "dog.yaml", "out", "--once", "--log", "logs")
    assert f"The run has diverged. Keep {files[1].name}" in output and "became nan at step 21" in output


@pytest.mark.parametrize(("layout", "advice"), [("kohya", "sample_at_first"), ("ai-toolkit", "skip_first_sample")])
def test_without_the_base_models_samples_it_says_how_to_get_them(tmp_path, dog, cli, layout, advice):
    files = Trainer(tmp_path / "out", LAYOUTS[layout]).train(RISE_AND_FALL, draws_the_base=False)
    output = cli("watch", "dog.yaml", "out", "--once")
    assert advice in output and "where the first checkpoint has 0.2" in output and best(dog) == files[3].read_bytes()


def test_several_runs_in_one_folder_are_kept_apart(tmp_path, dog, cli):
    older = Trainer(tmp_path / "out", name="cat").train([0.9])
    newer = Trainer(tmp_path / "out", start=1.8e9).train([0.5])
    assert "For another, add --run: cat" in cli("watch", "dog.yaml", "out", "--once")
    assert "--set name=ANOTHER" in cli("watch", "dog.yaml", "out", "--once", "--run", "cat", status=2)
    assert "It has dog and cat" in cli("watch", "dog.yaml", "out", "--once", "--run", "cow", status=2)
    cli("watch", "dog.yaml", "out", "--once", "--run", "cat", "--set", "name=cat")
    assert (best(dog), best(dog.with_name("cat"))) == (newer[0].read_bytes(), older[0].read_bytes())
    (tmp_path / "out").rename(tmp_path / "moved")
    cli("watch", "dog.yaml", "moved", "--once")
    assert len(rows(dog)) == 1


def test_mistakes_are_refused_before_anything_is_judged(tmp_path, dog, cli):
    assert "is no folder" in cli("watch", "dog.yaml", "out", status=2)
    assert "holds no checkpoint's samples" in cli("watch", "dog.yaml", "photos", "--once", status=1)
    Trainer(tmp_path / "out").train([0.5, 0.6])
    assert "never writes there" in cli("watch", "dog.yaml", ".", status=2)
    for prompts, count in (("[a]", "1 prompt"), ("[a, b, c]", "3 prompts")):
        output = cli("watch", "dog.yaml", "out", "--set", f"samples.prompts={prompts}", status=2)
        assert f"has {count}, and the trainer draws 2" in output
    assert "samples.prompts: is required" in cli("watch", "dog.yaml", "out", "--set", "samples.prompts=[]", status=2)
    assert not dog.exists()


def test_the_rank_that_it_offers_works(tmp_path, dog, cli, model):
    for number, file in enumerate(Trainer(tmp_path / "out").train([0.3, 0.6, 0.5], ends=True), 1):
        tensors = write_lora(tmp_path / "lora.safetensors", number)
        save_file(load_file(tensors), file, {"ss_steps": str(10 * number)})
    content = json.loads((tmp_path / "dog.yaml").read_text())
    content |= {"model": str(model("sd")), "samples": {"prompts": PROMPTS, "steps": 1}}
    (tmp_path / "dog.yaml").write_text(json.dumps(content))
    [command] = re.findall(r"`diffsweep (rank .*)`", cli("watch", "dog.yaml", "out"))
    assert "wins, at strength" in cli(*pasted(command))


def test_the_file_that_import_writes_is_enough_for_a_family_that_we_lack(tmp_path, dog, cli):
    samples = [{"prompt": PROMPTS[0], "seed": 1}, {"prompt": PROMPTS[0], "seed": 2}]
    process = {
        "type": "sd_trainer",
        "model": {"name_or_path": "someone/hidream", "arch": "hidream"},
        "network": {"type": "lora", "linear": 8},
        "datasets": [{"folder_path": "photos", "resolution": 16, "default_caption": "a sks toy"}],
        "sample": {"samples": samples},
    }
    (tmp_path / "job.yaml").write_text(json.dumps({"job": "extension", "config": {"process": [process]}}))
    assert "diffsweep watch new.yaml" in cli("import", "job.yaml", "--output", "new.yaml")
    files = Trainer(tmp_path / "out", LAYOUTS["ai-toolkit"]).train([0.3, 0.6], ends=True)
    objective = json.loads((tmp_path / "dog.yaml").read_text())["search"]["objective"]
    cli("watch", "new.yaml", "out", "--set", f"search.objective={objective}")
    assert best(dog.with_name("new")) == files[1].read_bytes()
