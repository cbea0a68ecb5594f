"""Opening an image."""

import numpy as np
import pytest
from PIL import Image

from trainable.data.images import open_image


def rotated():
    image, exif = Image.fromarray(np.array([[[200, 0, 0], [0, 0, 0]]], np.uint8)), Image.Exif()
    exif[0x0112] = 6
    return image, {"exif": exif}


def palette():
    image = Image.new("P", (1, 1))
    image.putpalette([255, 0, 0])
    return image, {"transparency": 0}


@pytest.mark.parametrize(
    ("name", "image", "options", "shown"),
    [
        ("turned.png", *rotated(), [[[200, 0, 0]], [[0, 0, 0]]]),
        ("hidden.png", Image.new("RGBA", (1, 1), (255, 0, 0, 0)), {}, [[[255] * 3]]),
        ("half.png", Image.new("LA", (1, 1), (0, 128)), {}, [[[127] * 3]]),
        ("palette.png", *palette(), [[[255] * 3]]),
        ("deep.png", Image.fromarray(np.full((1, 1), 128 * 257, np.uint16)), {}, [[[128] * 3]]),
        ("float.tiff", Image.fromarray(np.full((1, 1), 0.2, np.float32)), {}, [[[51] * 3]]),
        ("print.tiff", Image.new("CMYK", (1, 1), (0, 255, 255, 0)), {}, [[[255, 0, 0]]]),
        ("bad-profile.png", Image.new("RGB", (1, 1), (1, 2, 3)), {"icc_profile": b"nonsense"}, [[[1, 2, 3]]]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_image_trains_as_a_viewer_shows_it(tmp_path, name, image, options, shown):
    image.save(tmp_path / name, **options)
    assert np.array(open_image(str(tmp_path / name))).tolist() == shown
