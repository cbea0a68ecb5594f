"""Each trainer's folder, as it is while that trainer writes, deletes and starts again."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image

from search.trainers.output_folder import runs_in
from search.trainers.saved_files import copy_if_whole, open_samples
from tests.support.trainer_layouts import LAYOUTS, AiToolkit, Kohya, KohyaByEpochs, OneTrainer
from trainable.data.clips import write_clip
from trainable.data.media import Clip

PICTURES = [Image.new("RGB", (8, 8), colour) for colour in ("red", "blue")]
TENSORS = {"a": np.ones(100, np.float32)}


class Trainer:
    """Writes a layout on a clock of its own, which each file's time follows."""

    def __init__(self, kind, folder, name="lora", start=1.7e9):
        self.now = start
        self.layout = kind(folder, name, lambda: self.now)

    def draw(self, step):
        self.now += 100
        return [self.dated(path) for path in self.layout.draw(step, PICTURES)]

    def save(self, step, is_final=False):
        self.now += 1
        return self.dated(self.layout.save(step, TENSORS, is_final))

    def train(self, *steps, ends=False):
        self.draw(0)
        return [self.draw(step) and self.save(step, ends and step == steps[-1]) for step in steps]

    def dated(self, path):
        os.utime(path, (self.now, self.now))
        return path


def pairs(folder):
    return [(checkpoint.number, checkpoint.weights) for checkpoint in runs_in(folder)[0].checkpoints]


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_set_of_samples_is_paired_with_its_weights(tmp_path, name):
    files = Trainer(LAYOUTS[name], tmp_path / "out", "my_000100_dog").train(10, 20, 30, ends=True)
    numbers = [1, 2, 3] if name == "kohya-epochs" else [10, 20, 30]
    [run] = runs_in(tmp_path / "out")
    assert pairs(tmp_path / "out") == pairs(tmp_path) == list(zip(numbers, files, strict=True))
    assert [len(each.samples) for each in (run.base, *run.checkpoints)] == [2] * 4
    assert run.has_ended == (name != "onetrainer")


def test_ai_toolkit_has_not_ended_until_it_has_drawn_what_follows_its_final_file(tmp_path):
    trainer = Trainer(AiToolkit, tmp_path)
    trainer.train(10)
    trainer.save(20, is_final=True)
    assert not runs_in(tmp_path)[0].has_ended
    last = trainer.draw(20)[-1]
    assert runs_in(tmp_path)[0].has_ended
    last.unlink()
    assert not runs_in(tmp_path)[0].has_ended


def test_samples_by_steps_find_weights_that_were_saved_by_epochs(tmp_path):
    Trainer(Kohya, tmp_path).draw(20)
    weights = Trainer(KohyaByEpochs, tmp_path, start=1.7e9 + 100).save(20)
    assert pairs(tmp_path) == [(20, weights)]


def test_musubis_names_and_those_of_a_run_with_no_name_are_read(tmp_path):
    (tmp_path / "sample").mkdir()
    for name in ("dog_000100_00_20260101120000_42_000.png", "000050_00_20260101110000.png"):
        PICTURES[0].save(tmp_path / "sample" / name)
    named, unnamed = Kohya(tmp_path, "dog").save(100, TENSORS), Kohya(tmp_path, "at").save(50, TENSORS)
    Kohya(tmp_path, "dog-v2").save(100, TENSORS)
    assert [run.checkpoints[0].weights for run in runs_in(tmp_path)] == [named, unnamed]


def test_what_is_no_checkpoints_sample_or_weights_is_passed_over(tmp_path):
    [weights] = Trainer(OneTrainer, tmp_path / "one").train(10)
    shutil.copytree(tmp_path / "one/samples/0 - a prompt", tmp_path / "one/samples/0 - a prompt - no-ema")
    assert [len(each.samples) for each in runs_in(tmp_path / "one")[0].checkpoints] == [2]
    assert pairs(tmp_path / "one") == [(10, weights)]

    trainer = Trainer(AiToolkit, tmp_path / "toolkit")
    [weights] = trainer.train(10)
    trainer.draw(10)[0].with_suffix(".txt").write_text("a prompt")
    weights.rename(weights.with_stem(f"{weights.stem}_high_noise"))
    assert pairs(tmp_path / "toolkit") == [(10, None)] and not runs_in(tmp_path / "toolkit")[0].has_ended


@pytest.mark.parametrize("keeps_old_samples", [True, False])
def test_a_run_that_starts_again_gets_none_of_the_earlier_runs_files(tmp_path, keeps_old_samples):
    Trainer(Kohya, tmp_path).train(10, 20, 30, ends=True)
    if not keeps_old_samples:
        shutil.rmtree(tmp_path / "sample")
    again = Trainer(Kohya, tmp_path, start=1.8e9)
    again.draw(0), again.draw(10)
    assert pairs(tmp_path) == [(10, None)] and not runs_in(tmp_path)[0].has_ended
    weights = again.save(10)
    assert pairs(tmp_path) == [(10, weights)]


def test_samples_get_no_weights_of_a_later_run_that_drew_none(tmp_path):
    Trainer(Kohya, tmp_path).train(10, 20)
    later = Trainer(Kohya, tmp_path, start=1.8e9)
    later.save(10), later.save(20)
    assert pairs(tmp_path) == [(10, None), (20, None)]


def test_a_copy_that_has_lost_its_times_is_read_like_the_original(tmp_path):
    files = Trainer(Kohya, tmp_path).train(10, 20, ends=True)
    for number, path in enumerate([*files, *(tmp_path / "sample").iterdir()]):
        os.utime(path, (1e9 + number / 10,) * 2)
    assert pairs(tmp_path) == [(10, files[0]), (20, files[1])] and runs_in(tmp_path)[0].has_ended


def test_no_file_that_is_cut_short_or_gone_is_taken(tmp_path):
    trainer = Trainer(AiToolkit, tmp_path)
    weights, sample = trainer.save(10), trainer.draw(10)[0]
    readers = {weights: lambda: copy_if_whole(weights, tmp_path / "copy"), sample: lambda: open_samples([sample])}
    for path, read in readers.items():
        whole = path.read_bytes()
        assert read()
        for length in (0, 5, 40, len(whole) - 10):
            path.write_bytes(whole[:length])
            assert not read()
        path.unlink()
        assert not read()


def test_a_clip_is_seen_by_its_middle_frame(tmp_path):
    frames = tuple(Image.new("RGB", (16, 16), (level,) * 3) for level in (0, 120, 240))
    frames[0].save(tmp_path / "a.webp", save_all=True, append_images=frames[1:], lossless=True)
    write_clip(Clip(frames, 16), tmp_path / "a.mkv")
    (tmp_path / "a.mkv").rename(tmp_path / "a.mp4")
    assert [each.getpixel((0, 0)) for each in open_samples([tmp_path / "a.webp", tmp_path / "a.mp4"])] == [
        (120,) * 3
    ] * 2
