"""A labelled grid of samples, as one picture or as a page."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from search.output.report.page import page_of
from search.output.report.samples import embedded_medium
from trainable.data.media import Clip, Medium, frames_of
from trainable.formats.files import replacing, write_text

GRID_ENDINGS = (".png", ".html")

_SMALLEST_CELL = 192  # pixels, to which a tiny picture is enlarged
_LETTERS_A_LINE, _MOST_LINES = 26, 6
_FONT = "mpl-data/fonts/ttf/DejaVuSans.ttf"  # matplotlib's, which has far more letters than Pillow's


class Label(NamedTuple):
    """What stands over a column, or beside a row."""

    title: str
    detail: str


@dataclass(frozen=True)
class Grid:
    """Samples in rows, of which each column shares a prompt and a seed."""

    title: str
    note: str
    columns: Sequence[Label]
    rows: Sequence[tuple[Label, Sequence[Medium]]]

    def write(self, output: Path) -> None:
        """Writes it as a page or a picture, by the name's ending. Clips play in both."""
        if output.suffix.lower() == ".html":
            rows = [(label, list(map(embedded_medium, media))) for label, media in self.rows]
            write_text(output, page_of("grid.html", title=self.title, grid=self, rows=rows, columns=1))
            return
        sample = self.rows[0][1][0]
        first, *later = (self._as_a_picture(frame) for frame in range(len(frames_of(sample))))
        motion = {"append_images": later, "duration": 1000 / sample.rate} if isinstance(sample, Clip) else {}
        with replacing(output) as scratch:
            first.save(scratch, "PNG", **motion)

    def _as_a_picture(self, frame: int) -> Image.Image:
        """The grid, with this frame of each clip."""
        own_side = frames_of(self.rows[0][1][0])[0].width
        side = own_side * -(-_SMALLEST_CELL // own_side)
        line, gap = side // 12, side // 48
        font = ImageFont.truetype(str(files("matplotlib") / _FONT), side // 16)
        step, header = side + gap, line * (1 + max(len(_lines_of(label)) for label in self.columns))
        picture = Image.new("RGB", (step * (1 + len(self.columns)), header + step * len(self.rows)), "white")
        pen = ImageDraw.Draw(picture)

        def write(label: Label, left: int, top: int) -> None:
            *title, detail = _lines_of(label)
            for number, text in enumerate([*title, detail]):
                pen.text((left + gap, top + line * number), text, "black" if number < len(title) else "dimgrey", font)

        for column, label in enumerate(self.columns, 1):
            write(label, step * column, line // 2)
        for row, (label, media) in enumerate(self.rows):
            top = header + step * row
            write(label, gap, top + (side - line * len(_lines_of(label))) // 2)
            for column, medium in enumerate(media, 1):
                cell = frames_of(medium)[frame].resize((side, side), Image.Resampling.NEAREST)
                picture.paste(cell, (step * column, top))
        return picture


def _lines_of(label: Label) -> list[str]:
    """A label's title in lines that fit a cell, and then its detail. A long one keeps its end, where prompts differ."""
    lines = textwrap.wrap(label.title, _LETTERS_A_LINE)
    if len(lines) > _MOST_LINES:
        lines = [*lines[:2], "…", *lines[3 - _MOST_LINES :]]
    return [*lines, label.detail]
