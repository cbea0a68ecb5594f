"""A run's samples as one picture, each with its prompt, since MLflow shows no text beside an image."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from PIL import Image, ImageDraw, ImageSequence

from search.output.captions import Lettering
from trainable.data.images import open_image

_SIDE, _CAPTION_HEIGHT, _MARGIN = 512, 88, 8  # pixels
_FONT_SIZE, _CAPTION_LINES = 30, 2


def contact_sheet(paths: Sequence[Path], prompts: Sequence[str]) -> Image.Image:
    """The pictures, or the clips' first frames, in a grid that is about square, as the UI's cells are."""
    return _sheet([open_image(str(path)) for path in paths], prompts)


def save_moving_sheet(paths: Sequence[Path], prompts: Sequence[str], output: Path) -> None:
    """The same grid of clips as a GIF, at half the size."""
    clips = [_frames_by_their_ends(path) for path in paths]
    ends = sorted({end for clip in clips for end in clip})  # a file holds equal frames as one, for longer
    sheets = [_sheet([_frame_at(clip, end) for clip in clips], prompts).reduce(2) for end in ends]
    first, *later = sheets
    first.save(output, append_images=later, duration=[end - start for start, end in pairwise([0, *ends])], loop=0)


def numbered(prompts: Sequence[str]) -> str:
    """Each prompt in full, behind the number that its caption has if that can't show all of it."""
    return "".join(f"{number}. {prompt}\n" for number, prompt in enumerate(dict.fromkeys(prompts), 1))


def _frame_at(clip: dict[int, Image.Image], moment: int) -> Image.Image:
    """The frame that is on the screen until this millisecond. A clip that has ended keeps its last."""
    return clip[min((end for end in clip if end >= moment), default=max(clip))]


def _frames_by_their_ends(path: Path) -> dict[int, Image.Image]:
    """A clip's frames, each by the millisecond at which it leaves the screen."""
    frames, end = {}, 0
    with Image.open(path) as clip:
        for frame in ImageSequence.Iterator(clip):
            picture = frame.convert("RGB")
            end += frame.info.get("duration") or 1
            frames[end] = picture
    return frames


def _sheet(pictures: Sequence[Image.Image], prompts: Sequence[str]) -> Image.Image:
    columns = math.ceil(math.sqrt(len(pictures)))
    cell_height = _SIDE + (_CAPTION_HEIGHT if any(prompts) else 0)
    sheet = Image.new("RGB", (columns * _SIDE, math.ceil(len(pictures) / columns) * cell_height), "white")
    pen, lettering = ImageDraw.Draw(sheet), Lettering(prompts, _FONT_SIZE, _SIDE - 2 * _MARGIN)
    captions = lettering.captions(prompts, _CAPTION_LINES)
    for index, picture in enumerate(pictures):
        left, top = index % columns * _SIDE, index // columns * cell_height
        resampling = Image.Resampling.NEAREST if picture.width < _SIDE else Image.Resampling.LANCZOS
        sheet.paste(picture.resize((_SIDE, _SIDE), resampling), (left, top))
        if index < len(captions):
            pen.multiline_text((left + _MARGIN, top + _SIDE + 4), "\n".join(captions[index]), "black", lettering.font)
    return sheet
