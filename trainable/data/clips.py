"""Reading a video file as a player shows it, and writing one."""

import io
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from trainable.data.animations import animation_format, animation_frames
from trainable.data.media import Clip

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"}
MAX_SECONDS = 60
MAX_BYTES = 2**30
MAX_FRAME_PIXELS = 8192 * 4320

# A playlist that is named like a video could otherwise have FFmpeg read other files or addresses.
_CONTAINERS = "mov,matroska,avi,gif"
_ROUNDING_SECONDS = 0.25  # by which a whole video may be shorter than its header says

# These numbers are those of ITU-T H.273.
_HDR_CURVES = (16, 18)  # PQ and HLG
_TO_SRGB = {"dst_color_trc": 13, "dst_color_primaries": 1}
_TONE_MAPPER_LOCK = threading.Lock()


class ClipLimitError(ValueError):
    """A clip is too long or too large. The message is worded to follow the file's name, and says what to do."""


class Timeline(NamedTuple):
    """When each frame of a clip is shown, and what the first one looks like."""

    starts: np.ndarray  # the second at which each frame appears, from 0
    seconds: float
    first_frame: Image.Image

    def at_rate(self, rate: int) -> list[int]:
        """The numbers of the frames that play the clip at its own speed, at `rate` frames a second."""
        count = max(1, round(self.seconds * rate))
        middles = (np.arange(count) + 0.5) / rate
        on_the_screen = np.searchsorted(self.starts, middles, side="right") - 1
        return on_the_screen.tolist()


def read_timeline(content: bytes) -> Timeline:
    """Decodes a whole clip. Raises ValueError, with the cause, if it is broken or past a limit."""
    if _needs_pillow(content):
        return _timeline_of_an_animation(content)
    timeline = _timeline_of_a_video(content)
    if animation_format(content) == "GIF":
        for _ in animation_frames(content):  # FFmpeg passes a half-written frame, which Pillow refuses
            pass
    return timeline


def read_frames(content: bytes, numbers: Sequence[int]) -> Iterator[Image.Image]:
    """Yields the frames with these numbers, which must be in order and may repeat.

    It decodes from the start of the clip, since seeking isn't exact.
    """
    times_wanted = Counter(numbers)
    end = numbers[-1] + 1
    if _needs_pillow(content):
        for number, (picture, _) in enumerate(islice(animation_frames(content), end)):
            yield from [picture] * times_wanted[number]
        return
    with _opened(content) as (container, stream):
        viewer = _Viewer(stream)
        for number, frame in enumerate(islice(container.decode(stream), end)):
            if times_wanted[number]:
                yield from [viewer.picture(frame)] * times_wanted[number]


def write_clip(clip: Clip, path: Path) -> None:
    """Writes a lossless video file."""
    import av

    with av.open(path, "w", format="mov") as container:
        stream: Any = container.add_stream("png", clip.rate)
        stream.width, stream.height = clip.frames[0].size
        stream.pix_fmt = "rgb24"
        for frame in clip.frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode(None))  # flushes the encoder


def _needs_pillow(content: bytes) -> bool:
    """Whether a clip is an animated image that FFmpeg can't read, which is any but a GIF."""
    return animation_format(content) not in (None, "GIF")


def _timeline_of_an_animation(content: bytes) -> Timeline:
    starts = []
    seconds = 0.0
    first_frame = None
    for frame, shown_for in animation_frames(content):
        if first_frame is None:
            _refuse_if_too_large(*frame.size)
            first_frame = frame
        starts.append(seconds)
        seconds += shown_for
        _refuse_if_too_long(seconds)
    assert first_frame is not None
    return Timeline(np.array(starts), seconds, first_frame)


def _timeline_of_a_video(content: bytes) -> Timeline:
    timestamps: list[float] = []
    last_shown_for = 0.0
    first_frame = None
    with _opened(content) as (container, stream):
        stated_seconds = float((stream.duration or 0) * stream.time_base)
        _refuse_if_too_long(stated_seconds)
        for frame in container.decode(stream):
            if frame.is_corrupt or frame.time is None:
                raise ValueError(f"frame {len(timestamps) + 1} is damaged")
            if first_frame is None:
                first_frame = _Viewer(stream).picture(frame)
            timestamps.append(frame.time)
            last_shown_for = float((frame.duration or 0) * frame.time_base)
            _refuse_if_too_long(frame.time - timestamps[0])
        stated_seconds = stated_seconds or _tagged_seconds(stream)
    if first_frame is None:
        raise ValueError("it has no frames")

    starts = np.sort(timestamps) - min(timestamps)
    mean_interval = starts[-1] / max(1, len(starts) - 1)
    seconds = starts[-1] + (last_shown_for or mean_interval)
    if seconds < stated_seconds - _ROUNDING_SECONDS:
        raise ValueError(f"it is cut short, at {seconds:.1f} of its {stated_seconds:.1f} s")
    return Timeline(starts, seconds, first_frame)


def _tagged_seconds(stream: Any) -> float:
    """A stream's length by Matroska's tag, which gives its end, like 00:00:05.000. It is 0 if there is no tag."""
    try:
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
    except (KeyError, ValueError):
        return 0.0
    start = float((stream.start_time or 0) * stream.time_base)
    return 3600 * hours + 60 * minutes + seconds - start


def _refuse_if_too_long(seconds: float) -> None:
    if seconds >= MAX_SECONDS + 1:  # a minute at 29.97 frames a second is 60.06 s
        raise ClipLimitError(f"lasts over {MAX_SECONDS} s, which is the limit. Cut it into shorter clips.")


def _refuse_if_too_large(width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise ClipLimitError("has frames larger than 8K, which is the limit. Scale it down.")


@contextmanager
def _opened(content: bytes) -> Iterator[tuple[Any, Any]]:
    """Gives a file's container and its video stream. FFmpeg's errors become ValueErrors, in the caller's block too."""
    import av  # slow to import, and most data has no clips

    try:
        options = {"format_whitelist": _CONTAINERS}
        # Cameras and older editors write tags, such as a title, that aren't UTF-8.
        with av.open(io.BytesIO(content), options=options, metadata_errors="ignore") as container:
            stream: Any = container.streams.best("video")
            if stream is None:
                raise ValueError("it has no video in it")
            if stream.codec_context is None:
                raise ValueError("its codec isn't known")
            _refuse_if_too_large(stream.width, stream.height)
            yield container, stream
    except av.FFmpegError as error:
        raise ValueError(f"it is damaged, or no video: {error.strerror}") from None


class _Viewer:
    """Shows a stream's frames as a player would: upright, with square pixels, and with HDR brought down to sRGB."""

    def __init__(self, stream: Any) -> None:
        from av.video.reformatter import VideoReformatter

        self.pixel_aspect = stream.sample_aspect_ratio or 1
        self.converter = VideoReformatter()
        self.is_mirrored: bool | None = None  # until the first frame tells

    def picture(self, frame: Any) -> Image.Image:
        width, height = round(frame.width * self.pixel_aspect), frame.height
        if frame.color_trc in _HDR_CURVES:
            with _TONE_MAPPER_LOCK:
                tone_mapper = _tone_mapper(width, height, frame.format.name, frame.color_trc)
                converted = tone_mapper.reformat(frame, width, height, "rgb24", **_TO_SRGB)
        else:
            converted = self.converter.reformat(frame, width, height, "rgb24")
        picture = Image.fromarray(converted.to_ndarray())
        if self.is_mirrored is None:
            self.is_mirrored = _is_mirrored(frame)
        if self.is_mirrored:
            picture = ImageOps.flip(picture)  # top to bottom, which is the mirroring that `rotation` leaves out
        return picture.rotate(frame.rotation, expand=True)


def _is_mirrored(frame: Any) -> bool:
    """Whether a frame's display matrix mirrors it, as a phone's does after its editor has flipped the video."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return False
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
    return bool(np.linalg.det(matrix[:2, :2]) < 0)


@lru_cache(maxsize=8)
def _tone_mapper(*kind_of_frame: object) -> Any:
    """The converter that all threads share for frames of one kind, since it takes seconds to build its table."""
    from av.video.reformatter import VideoReformatter

    return VideoReformatter()
