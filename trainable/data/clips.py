"""Reading a video file as a player shows it, and cutting it into the pieces that a model trains on."""

import io
import math
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from trainable.data.animations import animation_frames, is_an_animation
from trainable.data.media import Clip

CLIP_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"}
MAX_SECONDS = 60
MAX_BYTES = 2**30
MAX_FRAME_PIXELS = 8192 * 4320

_HDR_CURVES = (16, 18)  # PQ and HLG, as H.273 numbers them
_SRGB = {"dst_color_trc": 13, "dst_color_primaries": 1}
_TONE_MAPPING = threading.Lock()  # since threads share those converters
_MISSING_SECONDS = 0.25  # by which a stream may end before its header says, since those are rounded


class ClipLimitError(ValueError):
    """A whole clip is past one of our limits. Its message ends in what to do."""


class Timeline(NamedTuple):
    """What is learned of a video by decoding it once."""

    starts: np.ndarray  # the second at which each frame appears, from 0
    seconds: float
    first_frame: Image.Image

    def at_rate(self, rate: int) -> list[int]:
        """The number of the frame that is on the screen in the middle of each of a model's frames."""
        moments = (np.arange(max(1, round(self.seconds * rate))) + 0.5) / rate
        return (np.searchsorted(self.starts, moments, side="right") - 1).tolist()


def read_timeline(content: bytes) -> Timeline:
    """Raises ValueError, with the cause, for a file that is broken or past a limit."""
    if is_an_animation(content):
        return _timeline_of_an_animation(content)
    with _opened(content) as (container, stream):
        declared = float(stream.duration * stream.time_base) if stream.duration else None
        _refuse_if_too_long(declared or 0)
        starts, last_length, first_frame = list[float](), 0.0, None
        for frame in container.decode(stream):
            if frame.is_corrupt or frame.time is None:
                raise ValueError(f"frame {len(starts) + 1} is damaged")
            starts.append(frame.time)
            last_length = float((frame.duration or 0) * frame.time_base)
            first_frame = first_frame or _Viewer(stream).picture(frame)
            _refuse_if_too_long(frame.time - starts[0])
        declared = declared or _tagged_seconds(stream)
    if first_frame is None:
        raise ValueError("it has no frames")
    times = np.sort(starts) - min(starts)
    seconds = times[-1] + (last_length or times[-1] / max(1, len(times) - 1))
    if declared and seconds < declared - _MISSING_SECONDS:
        raise ValueError(f"it is cut short, at {seconds:.1f} of its {declared:.1f} s")
    return Timeline(times, seconds, first_frame)


def _timeline_of_an_animation(content: bytes) -> Timeline:
    starts, first_frame = [0.0], None
    for frame, seconds in animation_frames(content):
        first_frame = first_frame or frame
        starts.append(starts[-1] + seconds)
        _refuse_if_too_long(starts[-1])
    assert first_frame
    return Timeline(np.array(starts[:-1]), starts[-1], first_frame)


def _refuse_if_too_long(seconds: float) -> None:
    if seconds >= MAX_SECONDS + 1:  # a minute at 29.97 frames a second is 60.06 s
        raise ClipLimitError(f"lasts over {MAX_SECONDS} s, which is the limit. Cut it into shorter clips.")


def pieces_of(frames: Sequence[int], length: int) -> list[tuple[int, ...]]:
    """As few pieces of this length as cover all the frames. Where that leaves a rest, they overlap evenly."""
    starts = np.linspace(0, len(frames) - length, math.ceil(len(frames) / length)).round().astype(int)
    return [tuple(frames[start : start + length]) for start in starts]


def read_frames(content: bytes, numbers: Sequence[int]) -> Iterator[Image.Image]:
    """The frames of these numbers, which are in order and may repeat. It decodes from the start, as that is exact."""
    times_wanted = Counter(numbers)
    if is_an_animation(content):
        for number, (picture, _) in enumerate(islice(animation_frames(content), numbers[-1] + 1)):
            yield from [picture] * times_wanted[number]
        return
    with _opened(content) as (container, stream):
        viewer = _Viewer(stream)
        for number, frame in enumerate(islice(container.decode(stream), numbers[-1] + 1)):
            if times_wanted[number]:
                yield from [viewer.picture(frame)] * times_wanted[number]


def write_clip(clip: Clip, path: Path) -> None:
    """Writes a video file that loses nothing."""
    import av

    with av.open(path, "w", format="mov") as container:
        stream: Any = container.add_stream("png", clip.rate)
        (stream.width, stream.height), stream.pix_fmt = clip.frames[0].size, "rgb24"
        for frame in (*map(av.VideoFrame.from_image, clip.frames), None):  # None flushes the encoder
            container.mux(stream.encode(frame))


class _Viewer:
    """Shows a stream's frames as a player would: upright, with square pixels, and with HDR brought down to sRGB."""

    def __init__(self, stream: Any) -> None:
        from av.video.reformatter import VideoReformatter

        self.stretch, self.converter = stream.sample_aspect_ratio or 1, VideoReformatter()

    def picture(self, frame: Any) -> Image.Image:
        size = round(frame.width * self.stretch), frame.height
        if frame.color_trc in _HDR_CURVES:
            with _TONE_MAPPING:
                shown = _tone_mapper(size, frame.format.name, frame.color_trc).reformat(frame, *size, "rgb24", **_SRGB)
        else:
            shown = self.converter.reformat(frame, *size, "rgb24")
        return Image.fromarray(shown.to_ndarray()).rotate(frame.rotation, expand=True)


@lru_cache(maxsize=8)
def _tone_mapper(*kind_of_frame: object) -> Any:
    """One converter for all frames of a kind, since it takes seconds to build its table."""
    from av.video.reformatter import VideoReformatter

    return VideoReformatter()


@contextmanager
def _opened(content: bytes) -> Iterator[tuple[Any, Any]]:
    import av  # slow to import, and most data has no clips

    try:
        # A playlist in a video's name could otherwise have other files or addresses read.
        with av.open(io.BytesIO(content), options={"format_whitelist": "mov,matroska,avi,gif"}) as container:
            if (stream := container.streams.best("video")) is None:
                raise ValueError("it has no video in it")
            video: Any = stream
            if video.width * video.height > MAX_FRAME_PIXELS:
                raise ClipLimitError("has frames larger than 8K, which is the limit. Scale it down.")
            yield container, stream
    except av.FFmpegError as error:
        raise ValueError(f"it is damaged, or no video: {error.strerror}") from None


def _tagged_seconds(stream: Any) -> float | None:
    """Matroska keeps a stream's length in a tag, like 00:00:05.000."""
    try:
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
    except (KeyError, ValueError):
        return None
    return 3600 * hours + 60 * minutes + seconds - float((stream.start_time or 0) * stream.time_base)
