"""The judge on clips."""

import numpy as np
import pytest
from PIL import Image

from tests.support import tiny
from tests.support.tiny_video import clips, drifting, write_video
from trainable.data.media import Clip
from trainable.evaluation.motion import MotionSet, motion_of


def clip(frames):
    return Clip(tuple(map(Image.fromarray, frames)), 16)


def test_a_motion_is_known_on_other_things_and_from_its_opposite():
    rightward = MotionSet([clip(drifting(seed)) for seed in range(3)])
    steps = {"same": (1, 0), "faster": (2, 0), "opposite": (-1, 0), "across": (0, 1), "frozen": (0, 0)}
    likeness = {name: rightward.likeness(motion_of(clip(drifting(9, step=step)))) for name, step in steps.items()}
    assert likeness["same"] > 0.9 > likeness["faster"] > 0.4 and rightward.likeness_to_each_other > 0.9
    assert max(likeness["opposite"], likeness["across"]) < 0.05 and likeness["frozen"] == 0


def test_grain_is_no_motion_and_still_data_asks_for_none():
    still = np.array(drifting(0, step=(0, 0)), int)
    grainy = (still + np.random.default_rng(0).integers(-4, 5, still.shape)).clip(0, 255).astype(np.uint8)
    assert MotionSet([clip(drifting(1))]).liveliness(motion_of(clip(grainy))) < 0.05
    assert MotionSet([clip(grainy)]).liveliness(motion_of(clip(still.astype(np.uint8)))) == 1


def test_a_frozen_clip_loses_to_a_moving_one_of_the_same_frames(worker, tmp_path):
    samples = {"count": 1, "steps": 1, "likeness_model": str(tiny.dino(tmp_path / "dino"))}
    data = {"path": str(clips(tmp_path / "clips")), "frames": 5, "resolution": 32}
    warm = worker("wan", data=data, samples=samples, search={"objective": "pictures"})[0].warm
    judge = warm.judge_for(warm.setup.judging)
    moving, backward, frozen = (judge.measure([clip(drifting(9, step=(step, 0)))]) for step in (1, -1, 0))
    assert moving.quality > 10 * backward.quality and frozen.quality <= 0
    assert frozen.likeness == pytest.approx(moving.likeness, abs=0.1) and frozen.motion == 0


def test_a_wide_clip_moves_as_its_centre_square_does():
    square = drifting(0)
    wide = [np.pad(frame, ((0, 0), (12, 12), (0, 0))) for frame in square]
    assert MotionSet([clip(wide)]).likeness(motion_of(clip(square))) == 1


def test_clips_that_start_still_ask_for_motion_all_the_same(worker, tmp_path):
    for seed in range(2):
        write_video(tmp_path / "clips" / f"{seed}.mp4", drifting(seed, step=(0, 0)) + drifting(seed, 15), 16)
    samples = {"count": 1, "steps": 1, "likeness_model": str(tiny.dino(tmp_path / "dino"))}
    data = {"path": str(tmp_path / "clips"), "frames": 5, "resolution": 32}
    warm = worker("wan", data=data, samples=samples, search={"objective": "pictures"})[0].warm
    [subject] = warm.judge_for(warm.setup.judging).built_in.subjects.values()
    assert [subject.motions.liveliness(motion_of(clip(drifting(9, step=(step, 0))))) for step in (0, 1)] == [0, 1]
