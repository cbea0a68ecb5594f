"""A run's samples as one picture, each with its prompt, since MLflow shows no text beside an image."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

_SIDE, _CAPTION_HEIGHT = 512, 88
_FONT_SIZE, _LETTERS_A_LINE = 32, 30


def contact_sheet(paths: Sequence[Path], prompts: Sequence[str]) -> Image.Image:
    """The pictures in a grid that is about square, as the UI's cells are."""
    columns = math.ceil(math.sqrt(len(paths)))
    cell_height = _SIDE + (_CAPTION_HEIGHT if any(prompts) else 0)
    sheet = Image.new("RGB", (columns * _SIDE, math.ceil(len(paths) / columns) * cell_height), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(_FONT_SIZE)
    for index, path in enumerate(paths):
        left, top = index % columns * _SIDE, index // columns * cell_height
        with Image.open(path) as picture:
            resampling = Image.Resampling.NEAREST if picture.width < _SIDE else Image.Resampling.LANCZOS
            sheet.paste(picture.resize((_SIDE, _SIDE), resampling), (left, top))
        if index < len(prompts):
            caption = textwrap.fill(prompts[index], _LETTERS_A_LINE, max_lines=2, placeholder=" ...")
            pen.multiline_text((left + 8, top + _SIDE + 4), caption, "black", font)
    return sheet
