"""Shapes in coordinates of one's own choosing, drawn large so that shrinking them smooths their edges."""

from PIL import Image, ImageDraw

SUPERSAMPLING = 8

Paint = str | int  # a colour, or on a map of parts the part's number


class Pen:
    """Draws on `image`, where a unit is `scale` pixels and the origin lies `offset` units from the corner."""

    def __init__(self, image: Image.Image, scale: float, offset: tuple[float, float] = (0, 0)) -> None:
        self._draw = ImageDraw.Draw(image)
        self._scale = scale
        self._offset = offset

    def oval(self, paint: Paint, x: float, y: float, radius: float, y_radius: float | None = None) -> None:
        y_radius = y_radius or radius
        self._draw.ellipse(self._pixels(x - radius, y - y_radius, x + radius, y + y_radius), fill=paint)

    def box(self, paint: Paint, left: float, top: float, right: float, bottom: float, rounding: float = 0) -> None:
        self._draw.rounded_rectangle(self._pixels(left, top, right, bottom), round(rounding * self._scale), fill=paint)

    def polygon(self, paint: Paint, *corners: float) -> None:
        self._draw.polygon(self._pixels(*corners), fill=paint)

    def stroke(self, paint: Paint, width: float, *path: float) -> None:
        self._draw.line(self._pixels(*path), fill=paint, width=round(width * self._scale))
        for x, y in zip(path[::2], path[1::2], strict=True):
            self.oval(paint, x, y, width / 2)

    def _pixels(self, *coordinates: float) -> list[int]:
        """Convert x, y, x, y, ... from units."""
        return [round((value + self._offset[i % 2]) * self._scale) for i, value in enumerate(coordinates)]
