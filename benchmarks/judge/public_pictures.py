"""Real photos, and a large model's pictures, from four repositories on GitHub. They stay out of this one.

- google/dreambooth (Ruiz et al. 2023, CC BY 4.0) has a few photos of each of 30 subjects.
- dreambenchplus/dreambenchplus.github.io (Peng et al. 2024) has seven methods' pictures of nine subjects.
- arjuuunhm/DreamBooth has Stable Diffusion's pictures of dogs.
- davisking/dlib has 11 photos of each of five men.

Every label here is model-labelled.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from PIL import ImageFilter, ImageOps

from trainable.data.images import open_image

SIDE = 384

# Eight subjects were photographed in the same few places. This is each photo's, in the order of their names.
PLACES = {
    "bear_plushie": "rock river asphalt grass brick",
    "candle": "rock bench grass grass brick",
    "poop_emoji": "asphalt grass grass bench brick",
    "wolf_plushie": "rock grass grass bench brick",
    "colorful_sneaker": "river asphalt grass bench brick",
    "fancy_boot": "brick river asphalt grass grass bench",
    "grey_sloth_plushie": "grass river grass bench asphalt",
    "shiny_sneaker": "rock river asphalt grass bench brick",
}
FILTERS = {  # which stand in for styles
    "sepia": lambda photo: ImageOps.colorize(photo.convert("L"), "#2e1503", "#ffe2ab"),
    "poster": lambda photo: ImageOps.posterize(photo.filter(ImageFilter.MedianFilter(7)), 2),
    "lines": lambda photo: photo.resize((224, 224)).convert("L").filter(ImageFilter.CONTOUR).convert("RGB"),
}
_UNSEEN = (
    "backpack_dog can cat2 colorful_sneaker dog2 dog5 dog7 fancy_boot grey_sloth_plushie rc_car robot_toy "
    "shiny_sneaker vase"
)


@dataclass(frozen=True)
class PublicPictures:
    """A folder with a clone of each repository, and which of DreamBooth's subjects to measure."""

    folder: Path
    unseen: bool  # those that the judge wasn't designed on

    @property
    def all_subjects(self):
        return sorted(path.name for path in (self.folder / "dreambooth/dataset").iterdir() if path.is_dir())

    @property
    def subjects(self):
        return [name for name in self.all_subjects if (name in _UNSEEN.split()) == self.unseen]

    @property
    def placed_subjects(self):
        return [name for name in self.subjects if name in PLACES]

    def photos(self, subject):
        return [_square(path) for path in sorted((self.folder / "dreambooth/dataset" / subject).glob("*.jpg"))]

    def placed(self, subjects):
        """Each photo of these subjects, after its subject and its place."""
        return [
            (subject, place, photo)
            for subject in subjects
            for place, photo in zip(PLACES[subject].split(), self.photos(subject), strict=True)
        ]

    def by_each_method(self, name):
        """DreamBench++'s pictures of one subject, in the order of their folders' names. Number 6 is the photo."""
        samples = self.folder / "dreambenchplus.github.io/static/images/samples"
        return [_square(path) for path in sorted(samples.glob(f"*/*_{name}.jpg"))]

    def drawn_dog(self, ending):
        return _square(self.folder / f"DreamBooth/results/final_images/A photo of a mytoken dog {ending}.jpg")

    def other_dogs(self):
        """What Stable Diffusion draws for "a photo of a dog"."""
        return [_square(path) for path in sorted((self.folder / "DreamBooth/data/class-images").iterdir())[:12]]

    def people(self):
        folders = sorted((self.folder / "dlib/examples/johns").iterdir())
        return [[open_image(str(path)) for path in sorted(folder.iterdir())] for folder in folders]


def without(pictures, left_out):
    return [picture for picture in pictures if picture is not left_out]


@cache
def _square(path):
    return ImageOps.fit(open_image(str(path)), (SIDE, SIDE))
