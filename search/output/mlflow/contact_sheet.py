"""A run's samples as one picture, each with its prompt, since MLflow shows no text beside an image."""

import math
import textwrap
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageSequence

from trainable.data.images import open_image

_SIDE, _CAPTION_HEIGHT = 512, 88
_FONT_SIZE, _LETTERS_A_LINE = 32, 30


def contact_sheet(paths: Sequence[Path], prompts: Sequence[str]) -> Image.Image:
    """The pictures, or the clips' first frames, in a grid that is about square, as the UI's cells are."""
    return _sheet([open_image(str(path)) for path in paths], prompts)


def save_moving_sheet(paths: Sequence[Path], prompts: Sequence[str], output: Path) -> None:
    """The same grid of clips as a GIF, at half the size."""
    clips = [_frames_by_their_ends(path) for path in paths]
    ends = sorted({end for clip in clips for end in clip})  # a file holds equal frames as one, for longer
    shown = (
        [next((frame for own, frame in clip.items() if own >= end), clip[max(clip)]) for clip in clips] for end in ends
    )
    first, *later = (_sheet(frames, prompts).reduce(2) for frames in shown)
    first.save(output, append_images=later, duration=[end - start for start, end in pairwise([0, *ends])], loop=0)


def _frames_by_their_ends(path: Path) -> dict[int, Image.Image]:
    """In milliseconds."""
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
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(_FONT_SIZE)
    for index, picture in enumerate(pictures):
        left, top = index % columns * _SIDE, index // columns * cell_height
        resampling = Image.Resampling.NEAREST if picture.width < _SIDE else Image.Resampling.LANCZOS
        sheet.paste(picture.resize((_SIDE, _SIDE), resampling), (left, top))
        if index < len(prompts):
            caption = textwrap.fill(prompts[index], _LETTERS_A_LINE, max_lines=2, placeholder=" ...")
            pen.multiline_text((left + 8, top + _SIDE + 4), caption, "black", font)
    return sheet
