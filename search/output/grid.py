"""A labelled grid of samples, as one picture or as a page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from search.output.captions import Lettering
from search.output.report.page import page_of
from search.output.report.samples import embedded_medium
from trainable.data.media import Clip, Medium, frames_of
from trainable.formats.files import replacing, write_text

GRID_ENDINGS = (".png", ".html")

_SMALLEST_CELL = 192  # pixels, to which a tiny picture is enlarged
_MOST_LINES = 6  # of a label's title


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

    def write(self, output: Path) -> list[str]:
        """Writes it as a page or a picture, by the name's ending, and returns a line on any label that it lacks."""
        if output.suffix.lower() == ".html":
            rows = [(label, list(map(embedded_medium, media))) for label, media in self.rows]
            write_text(output, page_of("grid.html", title=self.title, grid=self, rows=rows, columns=1))
            return []
        sample = self.rows[0][1][0]
        first, *later = (self._as_a_picture(frame) for frame in range(len(frames_of(sample))))
        motion = {"append_images": later, "duration": 1000 / sample.rate} if isinstance(sample, Clip) else {}
        with replacing(output) as scratch:
            first.save(scratch, "PNG", **motion)
        prompts = list(dict.fromkeys(label.title for label in self.columns))
        lettering = Lettering(prompts, size=12, width=_SMALLEST_CELL)
        return [
            f"Prompt {number} is {prompt!r}. No font here has its letters, but an .html would show them."
            for number, prompt in enumerate(prompts, 1)
            if not lettering.can_write(prompt)
        ]

    def _as_a_picture(self, frame: int) -> Image.Image:
        """The grid, with this frame of each clip."""
        own_side = frames_of(self.rows[0][1][0])[0].width
        side = own_side * math.ceil(_SMALLEST_CELL / own_side)
        line_height, gap = side // 12, side // 48
        row_labels = [label for label, _ in self.rows]
        texts = [text for label in (*self.columns, *row_labels) for text in label]
        lettering = Lettering(texts, side // 16, side - 2 * gap)
        column_titles = lettering.captions([label.title for label in self.columns], _MOST_LINES)
        step, header = side + gap, line_height * (2 + max(map(len, column_titles)))
        picture = Image.new("RGB", (step * (1 + len(self.columns)), header + step * len(self.rows)), "white")
        pen = ImageDraw.Draw(picture)

        def write(title: list[str], detail: str, left: int, top: int) -> None:
            for number, text in enumerate([*title, detail]):
                colour = "black" if number < len(title) else "dimgrey"
                pen.text((left + gap, top + line_height * number), text, colour, lettering.font)

        for column, (label, title) in enumerate(zip(self.columns, column_titles, strict=True), 1):
            write(title, label.detail, step * column, line_height // 2)
        for row, (label, media) in enumerate(self.rows):
            top, title = header + step * row, lettering.lines(label.title)[-_MOST_LINES:]
            write(title, label.detail, gap, top + (side - line_height * (len(title) + 1)) // 2)
            for column, medium in enumerate(media, 1):
                cell = frames_of(medium)[frame].resize((side, side), Image.Resampling.NEAREST)
                picture.paste(cell, (step * column, top))
        return picture
