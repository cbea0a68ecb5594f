"""Writing prompts onto a picture: in a font that has their letters, and cut so that they still differ."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from PIL import ImageFont

from trainable.phrases import without_what_they_share

_USUAL_FONT = str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf")  # it has far more letters than Pillow's


class Lettering:
    """Sets texts in lines of one width."""

    def __init__(self, texts: Sequence[str], size: int, width: int) -> None:
        """Chooses a font for these texts. The size and the width are in pixels."""
        letters = frozenset("".join("".join(texts).split()))
        path = _font_with_most_of(letters)
        self.font, self._width = ImageFont.truetype(path, size), width
        self._missing = letters - _letters_in(path, letters)

    def can_write(self, text: str) -> bool:
        """Whether the font has all its letters. No font on this machine may have Chinese, for one."""
        return not self._missing & set(text)

    def captions(self, prompts: Sequence[str], most_lines: int) -> list[list[str]]:
        """The lines for each prompt. One that can't be written whole starts with its number among them."""
        distinct = list(dict.fromkeys(prompts))
        lines_of = {}
        for number, (prompt, own_part) in enumerate(zip(distinct, without_what_they_share(distinct), strict=True), 1):
            if not self.can_write(prompt):
                lines_of[prompt] = [f"Prompt {number}"]
            elif len(self.lines(prompt)) <= most_lines:
                lines_of[prompt] = self.lines(prompt)
            else:
                lines_of[prompt] = self._cut(f"{number}. {own_part}", most_lines)
        return [lines_of[prompt] for prompt in prompts]

    def lines(self, text: str) -> list[str]:
        """A text broken between words, or inside one that is wider than a line."""
        lines, line = [], ""
        for letter in " ".join(text.split()):
            if self.font.getlength(line + letter) > self._width and letter != " ":
                full, space, rest = line.rpartition(" ")
                lines.append(full if space else line)
                line = rest if space else ""
            line += letter
        return [*lines, line]

    def _cut(self, text: str, most_lines: int) -> list[str]:
        lines = self.lines(text)
        if len(lines) <= most_lines:
            return lines
        return [*lines[: most_lines - 1], lines[most_lines - 1][:-2] + "…"]


@cache
def _font_with_most_of(letters: frozenset[str]) -> str:
    if _letters_in(_USUAL_FONT, letters) == letters:
        return _USUAL_FONT
    from matplotlib.font_manager import fontManager  # slow to import

    real = (font for font in fontManager.ttflist if not font.name.startswith("Last Resort"))  # which has only boxes
    upright = sorted({font.fname for font in real if font.style == "normal"})
    return max([_USUAL_FONT, *upright], key=lambda path: len(_letters_in(path, letters)))


def _letters_in(font_file: str, letters: frozenset[str]) -> frozenset[str]:
    """Those of the letters that a font has."""
    from matplotlib.ft2font import FT2Font

    font = FT2Font(font_file)
    return frozenset(letter for letter in letters if font.get_char_index(ord(letter)))
