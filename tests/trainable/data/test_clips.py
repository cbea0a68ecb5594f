"""Clips as phones and editors save them."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import tiny
from tests.support.plans import plan_of
from tests.support.tiny_video import clips, drifting, write_video
from trainable.data import example as example_module
from trainable.data.example import View, pictures_of
from trainable.errors import InputError


def greys(count, size=(32, 32)):
    """Each frame says its own number."""
    return [np.full((*size[::-1], 3), 20 + 3 * number, np.uint8) for number in range(count)]


def numbers_in(example):
    return [round((np.asarray(frame).mean() - 20) / 3) for frame in example.picture().frames]


@pytest.fixture
def read(tiny_sweep, tmp_path):
    def dataset(family="wan", **data):
        data = {"path": str(tmp_path / "clips"), "validation": 0, "frames": 9} | data
        return plan_of(tiny_sweep(family, data=data)).dataset

    return dataset


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"sound": True}),
        ("A.MOV", {"codec": "libx265", "pixels": "yuv420p10le", "sound": True}),
        ("a.mkv", {"sound": True}),
        ("a.webm", {"codec": "libvpx-vp9"}),
        ("a.avi", {"codec": "mpeg4", "bit_rate": 10**6}),
    ],
)
def test_every_container_gives_the_same_frames(read, tmp_path, name, options):
    write_video(tmp_path / "clips" / name, greys(9), **options)
    (tmp_path / "clips" / name).with_suffix(".txt").write_text("it fades")
    data = read()
    [example] = data.training
    assert np.abs(np.subtract(numbers_in(example), range(9))).max() <= 1 and example.caption == "it fades"
    assert example.frame_numbers == tuple(range(9))
    assert data.notes[-1] == "1 clip, of 9 frames at 16 a second" and data.warnings == []


@pytest.mark.parametrize(
    ("options", "count", "expected", "note"),
    [
        ({"rate": 48}, 27, [1, 4, 7, 10, 13, 16, 19, 22, 25], "frames are skipped"),
        ({"rate": Fraction(30000, 1001)}, 17, [0, 2, 4, 6, 8, 10, 12, 14, 15], "frames are skipped"),
        ({"rate": 7}, 4, [0, 0, 1, 1, 1, 2, 2, 3, 3], "frames are shown twice"),
        ({"times": [0, 20, 40, 60, 250, 380, 440, 500]}, 8, [1, 3, 3, 3, 4, 4, 5, 6, 7], "frames are shown twice"),
    ],
)
def test_any_rate_keeps_its_speed_and_is_told(read, tmp_path, options, count, expected, note):
    write_video(tmp_path / "clips" / "a.mp4", greys(count), **options)
    data = read()
    assert list(data.training[0].frame_numbers) == expected and note in data.notes[-1]
    assert np.abs(np.subtract(numbers_in(data.training[0]), expected)).max() <= 1


def test_a_long_clip_is_all_used_and_held_out_whole(read, tmp_path):
    for number in range(2):
        write_video(tmp_path / "clips" / f"{number}.mp4", greys(22 + number))
    data = read(validation=1)
    assert len({example.path for example in data.training}) == 1 != len(data.training)
    assert data.validation[0].path != data.training[0].path and "cut into 6 pieces that cover them" in data.notes[-1]
    assert {number for example in data.training for number in example.frame_numbers} >= set(range(22))


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_rotated_clip_stands_upright(read, tmp_path, degrees):
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[:16, :16] = 255
    write_video(tmp_path / "clips" / "a.mp4", [np.rot90(upright, -degrees // 90).copy()] * 9, rotation=degrees)
    shown = read().training[0].picture(size=(32, 64)).frames[-1]
    assert np.abs(np.asarray(shown, int) - upright).mean() < 3


def test_wide_pixels_and_hdr_are_shown_as_a_player_shows_them(read, tmp_path):
    white_paper = [np.full((32, 32, 3), 191, np.uint8)] * 9  # at 75% of HLG's range
    hdr = {"pixels": "yuv420p10le", "color_trc": 18, "color_primaries": 9}
    write_video(tmp_path / "clips" / "a.mp4", white_paper, sample_aspect_ratio=Fraction(2), **hdr)
    picture = read().training[0].picture()
    assert picture.original_size == (32, 64) and np.asarray(picture.image).min() > 240


def test_photos_and_clips_train_together_and_a_gif_is_a_clip(read, tmp_path):
    folder = tiny.pictures(clips(tmp_path / "clips", 2, frames=9), 3)
    first, *later = map(Image.fromarray, drifting(7, 9))
    first.save(folder / "a.gif", append_images=later, duration=60)
    (folder / "metadata.csv").write_text("file_name,text\nclip-0.mp4,it drifts\n")
    data = read()
    assert sorted(example.shape[2] for example in data.training) == [1, 1, 1, 9, 9, 9]
    assert [example.caption for example in data.training].count("it drifts") == 1
    assert "Only a video model, such as Wan, trains on clips." in " ".join(
        read("sd", frames=None, path=str(tiny.pictures(clips(tmp_path / "both")))).warnings
    )


def test_every_faulty_clip_is_named_with_its_cause(read, tmp_path, monkeypatch):
    folder = clips(tmp_path / "clips", 1, frames=9)
    write_video(folder / "short.mp4", greys(6))
    for name in ("cut.mp4", "cut.mkv"):
        whole = write_video(folder / name, drifting(0, 60, side=64)).read_bytes()
        (folder / name).write_bytes(whole[: len(whole) * 2 // 3])
    (folder / "empty.mp4").touch()
    (folder / "list.mp4").write_text("ffconcat version 1.0\nfile clip-0.mp4\n")
    write_video(folder / "long.mp4", greys(62), rate=1)
    first, *later = map(Image.fromarray, drifting(7, 9))
    first.save(folder / "moving.webp", append_images=later, duration=9000)
    with pytest.raises(InputError) as refusal:
        read()
    lines = str(refusal.value).splitlines()
    causes = {"short.mp4": "or set data.frames to 5", "long.mp4": "Cut it into shorter", "moving.webp": "over 60 s"}
    causes |= dict.fromkeys(("cut.mp4", "cut.mkv", "empty.mp4", "list.mp4"), "can't be read as a clip")
    assert len(lines) == len(causes)
    assert all(any(name in line and cause in line for line in lines) for name, cause in causes.items())


def test_frames_that_the_vae_would_drop_are_refused(read, tmp_path):
    clips(tmp_path / "clips")
    with pytest.raises(InputError, match="should be 5 or 9"):
        read(frames=8)
    with pytest.raises(InputError, match="only for a video model"):
        read("sd", path=str(tiny.pictures(tmp_path / "photos")))


def test_every_piece_of_a_held_out_clip_is_scored_and_each_clip_comes_in_turn(read, tmp_path):
    clips(tmp_path / "clips", 3, frames=18)
    data = read(validation=2)
    assert len(data.training) == 2 and [example.frame_numbers[0] for example in data.validation] == [0, 0, 9, 9]
    with pytest.raises(InputError, match="no clip to train on, since each is held out whole"):
        read(validation=3)


def test_a_model_that_animates_is_scored_on_clips_and_never_on_photos(read, tiny_sweep, tmp_path):
    tiny.pictures(tmp_path / "clips", 6)
    samples = {"likeness_model": str(tiny.dino(tmp_path / "dino"))}
    sections = {"data": {"path": str(tmp_path / "clips")}, "search": {"objective": "pictures"}, "samples": samples}
    with pytest.raises(InputError, match="a photo would make a frozen sample the best"):
        plan_of(tiny_sweep("wan_i2v", **sections))
    clips(tmp_path / "clips", 3, frames=9)
    for held_out, count in ((2, 2), (0, 3)):
        assert [bool(example.piece) for example in read("wan_i2v", validation=held_out).validation] == [True] * count


def test_footage_saved_twice_is_not_both_held_out_and_trained_on(read, tmp_path):
    for seed, name in ((0, "a.mp4"), (0, "a-again.mkv"), (1, "b.mp4"), (1, "b-again.mkv")):
        write_video(tmp_path / "clips" / name, drifting(seed, 9, side=128))
    data = read(validation=1)
    assert len(data.training) == 2 and "Near-duplicates of a held-out image" in data.warnings[0]


@pytest.mark.parametrize("name", ["a.webp", "a.png", "a.avif"])
def test_an_animated_image_is_a_clip(read, tmp_path, name):
    (tmp_path / "clips").mkdir()
    first, *later = map(Image.fromarray, greys(9))
    first.save(tmp_path / "clips" / name, save_all=True, append_images=later, duration=63, quality=100)
    [example] = read().training
    assert np.abs(np.subtract(numbers_in(example), range(9))).max() <= 1


def test_a_minute_at_29_97_frames_a_second_is_within_the_limit(read, tmp_path):
    write_video(tmp_path / "clips" / "a.mp4", greys(1) * 1800, rate=Fraction(30000, 1001))
    assert max(example.frame_numbers[-1] for example in read().training) >= 1798


def test_a_clip_is_decoded_once_for_all_its_pieces_and_their_mirror_images(read, tmp_path, monkeypatch):
    write_video(tmp_path / "clips" / "a.mp4", drifting(0, 40), rate=12)
    views = [View(example, flip) for example in read().training for flip in (False, True)]
    one_by_one = {view: np.stack(view.example.picture(view.flip).frames) for view in views}
    passes, read_frames = [], example_module.read_frames
    monkeypatch.setattr(example_module, "read_frames", lambda *given: passes.append(1) or read_frames(*given))
    together = {view: np.stack(picture.frames) for view, picture in pictures_of(views)}
    assert len(passes) == 1 and len(views) == len(together) == 12
    assert all(np.array_equal(together[view], one_by_one[view]) for view in views)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "video,prompt\nclip-0.mp4,it drifts\n"),
        ("metadata.jsonl", '{"video_path": "clip-0.mp4", "caption": "it drifts"}'),
    ],
)
def test_metadata_may_call_its_files_videos(read, tmp_path, name, text):
    (clips(tmp_path / "clips", 1, frames=9) / name).write_text(text)
    assert [example.caption for example in read().training] == ["it drifts"]


@pytest.mark.parametrize("name", ["clip-0.jpg", "clip-0.mp4.png", "clip-0_thumb.jpg", "depth/clip-0.mp4"])
def test_what_only_belongs_to_a_clip_is_named_before_it_is_trained_on(read, tmp_path, name):
    folder = tiny.pictures(clips(tmp_path / "clips", 2, frames=9), 2)
    assert not any("named after a clip" in warning for warning in read().warnings)
    if name.endswith(".mp4"):
        write_video(folder / name, greys(9))
    else:
        Image.fromarray(drifting(9, 1)[0]).save(folder / name)
    assert any(f"named after a clip, and are trained on too: {Path(name)}." in warning for warning in read().warnings)


def test_a_mask_that_is_a_clip_is_left_out_and_the_advice_works(read, tiny_sweep, tmp_path):
    folder = clips(tmp_path / "clips", 1, frames=9)
    write_video(folder / "masks" / "clip-0.mp4", greys(9))
    data = read()
    assert len(data.training) == 1 and "must be one still picture" in " ".join(data.warnings)
    masked = tiny_sweep("wan", data={"path": str(folder), "validation": 0, "frames": 9}, train={"masked_loss": True})
    with pytest.raises(InputError, match="must be one still picture"):
        plan_of(masked)
    Image.new("L", (32, 32), 255).save(folder / "masks" / "clip-0.png")
    assert plan_of(masked).dataset.training[0].mask


def test_the_pieces_of_one_clip_count_as_one_to_hold_out(read, tmp_path):
    write_video(tmp_path / "clips" / "a.mp4", drifting(0, 200))
    data = read()
    assert len(data.training) > 20 and data.photos_and_clips == 1
