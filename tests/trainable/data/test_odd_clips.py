"""Clips that are damaged or unusually saved, and the files that lie beside them."""

import io
from pathlib import Path

import av
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import ExifTags, Image, ImageOps

from tests.support.tiny_video import drifting, write_video
from trainable.config import DataSettings
from trainable.data import clips
from trainable.data.clip_reading import is_a_clip
from trainable.data.clips import read_timeline
from trainable.data.folder import list_folder
from trainable.data.unpacking import as_folder


def write_animation(path, frames, **options):
    path.parent.mkdir(exist_ok=True)
    first, *later = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=later, duration=60, **options)
    return path


def write_photo(path, seed=9):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(drifting(seed)[0]).save(path)


def sliding_bar(count=5):
    """Frames of a mask that moves."""
    frames = np.zeros((count, 32, 32, 3), np.uint8)
    for number, frame in enumerate(frames):
        frame[:, number : number + 8] = 255
    return list(frames)


def names(listing):
    return sorted(entry.path.name for entry in listing.entries)


def test_an_unknown_codec_is_named(tmp_path):
    content = write_video(tmp_path / "a.mp4", drifting(0)).read_bytes()
    with pytest.raises(ValueError, match="codec isn't known"):
        read_timeline(content.replace(b"avc1", b"zzzz").replace(b"avcC", b"zzzC"))


def test_a_tag_that_is_not_utf_8_does_no_harm(tmp_path):
    content = write_video(tmp_path / "a.mp4", drifting(0)).read_bytes()
    assert b"VideoHandler" in content
    assert len(read_timeline(content.replace(b"VideoHandler", b"Vid\xe9oHandler")).starts) == 5


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_clip_is_turned_and_mirrored_as_its_file_says(degrees, mirrored):
    stored, file = Image.new("RGB", (64, 32)), io.BytesIO()
    stored.paste("white", (0, 0, 16, 16))
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", 16, width=64, height=32)
        stream.set_display_rotation(degrees, hflip=mirrored)
        container.mux([*stream.encode(av.VideoFrame.from_image(stored)), *stream.encode()])
    turned = stored.rotate(degrees, expand=True)
    expected = ImageOps.mirror(turned) if mirrored else turned
    shown = read_timeline(file.getvalue()).first_frame
    assert np.abs(np.asarray(shown, int) - np.asarray(expected)).mean() < 3


def test_a_gif_that_is_cut_short_is_named(tmp_path):
    path = write_animation(tmp_path / "a.gif", drifting(0, 3, side=16))
    whole = path.read_bytes()
    with pytest.raises(ValueError, match="it is damaged"):
        read_timeline(whole[:-20])
    for end in range(len(whole)):
        path.write_bytes(whole[:end])
        assert is_a_clip(path) in (True, False)


def test_the_still_in_an_animated_png_is_no_frame(tmp_path):
    frames = drifting(0)
    path = write_animation(tmp_path / "a.png", [drifting(1)[0], *frames], default_image=True)
    timeline = read_timeline(path.read_bytes())
    assert len(timeline.starts) == len(frames) and np.array_equal(timeline.first_frame, frames[0])


@pytest.mark.parametrize("name", ["a.webp", "a.png"])
def test_an_animated_image_stands_upright(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    frames = [frame[:16] for frame in drifting(0)]
    content = write_animation(tmp_path / name, frames, exif=exif, lossless=True).read_bytes()
    assert np.array_equal(list(clips.read_frames(content, range(5))), [np.rot90(frame, -1) for frame in frames])


def test_an_animated_image_has_the_limit_of_any_clip(tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "MAX_FRAME_PIXELS", 31 * 31)
    with pytest.raises(clips.ClipLimitError, match="which is the limit"):
        read_timeline(write_animation(tmp_path / "a.webp", drifting(0)).read_bytes())


@pytest.mark.parametrize("name", ["a.webp", "a.gif"])
def test_a_mask_that_is_an_animated_image_is_left_out(tmp_path, name):
    write_video(tmp_path / "a.mp4", drifting(0))
    write_animation(tmp_path / "masks" / name, sliding_bar())
    listing = list_folder(tmp_path, masked=True, clips=True)
    assert [entry.mask for entry in listing.entries] == [None] and "must be one still picture" in listing.warnings[0]


def test_a_clip_that_fades_in_is_not_the_mask_of_its_thumbnail(tmp_path):
    write_animation(tmp_path / "a.webp", [np.zeros((32, 32, 3), np.uint8), *drifting(0)])
    write_photo(tmp_path / "a.jpg")
    assert names(list_folder(tmp_path, clips=True)) == ["a.jpg", "a.webp"]


def test_a_videos_mask_is_known_by_what_it_is(tmp_path):
    write_video(tmp_path / "bob.mp4", drifting(0))
    write_video(tmp_path / "bob_mask.mp4", drifting(1))
    Image.fromarray(sliding_bar()[0]).save(tmp_path / "bob_seg.png")
    listing = list_folder(tmp_path, masked=True, clips=True)
    masks = {entry.path.name: entry.mask for entry in listing.entries}
    assert masks == {"bob.mp4": tmp_path / "bob_seg.png", "bob_mask.mp4": None}


@pytest.mark.parametrize(
    ("clip", "photo", "is_named"),
    [
        ("a.webp", "a.jpg", True),
        ("a.gif", "thumbs/a.jpg", True),
        ("tree_pose.mp4", "tree_pose.jpg", True),
        ("take.mp4", "take.2.jpg", False),
    ],
)
def test_the_thumbnail_of_any_clip_is_named(tmp_path, clip, photo, is_named):
    write = write_video if clip.endswith(".mp4") else write_animation
    write(tmp_path / clip, drifting(0))
    write_photo(tmp_path / photo)
    warnings = " ".join(list_folder(tmp_path, clips=True).warnings)
    assert (f"named after a clip, and are trained on too: {Path(photo)}." in warnings) == is_named


def test_metadata_may_name_a_clip_that_is_left_out(tmp_path):
    write_video(tmp_path / "a.mp4", drifting(0))
    write_video(tmp_path / "reg" / "b.mp4", drifting(1))
    (tmp_path / "metadata.csv").write_text("file_name,text\na.mp4,a sks dog\nreg/b.mp4,a dog\n")
    listing = list_folder(tmp_path, clips=True)
    assert names(listing) == ["a.mp4"] and listing.problems == []


def test_a_table_beside_clips_is_not_taken_for_the_data(tmp_path):
    write_video(tmp_path / "a.mp4", drifting(0))
    pyarrow.parquet.write_table(pyarrow.table({"file_name": ["a.mp4"]}), tmp_path / "metadata.parquet")
    assert as_folder(str(tmp_path), DataSettings()).folder == tmp_path


def test_a_second_mask_is_not_said_to_lack_its_picture(tmp_path):
    write_video(tmp_path / "a.mp4", drifting(0))
    for name in ("a-masklabel.png", "a_mask.png"):
        Image.fromarray(sliding_bar()[0]).save(tmp_path / name)
    [warning] = list_folder(tmp_path, masked=True, clips=True).warnings
    assert "has another mask" in warning
