"""The built-in judge on real photos: does it see the subject, a copy, a style and a setting?

python -m benchmarks.real_photos FOLDER design|unseen [likeness] [dogs] [copies] [styles] [prompts]

FOLDER is `dataset/` of google/dreambooth on GitHub (Ruiz et al. 2023, CC BY 4.0), with a folder for each subject.
Eight of its subjects were photographed in the same few places. The judge was designed on four of those, so run the
unseen four only for final figures.
"""

import argparse
from functools import cache
from itertools import combinations
from pathlib import Path
from random import Random
from statistics import fmean

import torch
from PIL import ImageFilter, ImageOps

from search.config.pictures import DEFAULT_PROMPT_MODEL
from search.config.prompts import rivals_of
from search.config.schema import Samples
from trainable.data.images import open_image
from trainable.evaluation.copying import CopyDetector
from trainable.evaluation.features import Encoder
from trainable.evaluation.likeness import PhotoSet
from trainable.evaluation.prompt_following import ImageTextJudge, following

# The place of each photo, in the order of their names. These are model-labelled.
DESIGN = {
    "bear_plushie": "rock river asphalt grass brick",
    "candle": "rock bench grass grass brick",
    "poop_emoji": "asphalt grass grass bench brick",
    "wolf_plushie": "rock grass grass bench brick",
}
UNSEEN = {
    "colorful_sneaker": "river asphalt grass bench brick",
    "fancy_boot": "brick river asphalt grass grass bench",
    "grey_sloth_plushie": "grass river grass bench asphalt",
    "shiny_sneaker": "rock river asphalt grass bench brick",
}
SETTINGS = {
    "rock": "on a rock",
    "river": "by a river",
    "asphalt": "on asphalt",
    "grass": "on grass",
    "brick": "against a brick wall",
    "bench": "on a green wooden bench",
}
STYLES = {
    "sepia": lambda photo: ImageOps.colorize(photo.convert("L"), "#2e1503", "#ffe2ab"),
    "poster": lambda photo: ImageOps.posterize(photo.filter(ImageFilter.MedianFilter(7)), 2),
    "lines": lambda photo: photo.resize((224, 224)).convert("L").filter(ImageFilter.CONTOUR).convert("RGB"),
}
PROMPT_MODELS = (DEFAULT_PROMPT_MODEL, "google/siglip-base-patch16-224")
SIDE = 384


class RememberingEncoder(Encoder):
    """Encodes each picture once, since the same ones are judged against many sets of photos."""

    def __init__(self):
        super().__init__(Samples().likeness_model, torch.device("cpu"), SIDE)
        self.seen = {}

    def features(self, pictures):
        for picture in pictures:
            if id(picture) not in self.seen:
                self.seen[id(picture)] = picture, *super().features([picture])
        return [self.seen[id(picture)][1] for picture in pictures]


@cache
def photos_of(folder):
    return [ImageOps.fit(open_image(str(path)), (SIDE, SIDE)) for path in sorted(folder.glob("*.jpg"))]


def cropped(photo, random, side, to_a_corner=False):
    side = round(side * SIDE)
    left, top = (random.choice([0, SIDE - side]) if to_a_corner else random.randint(0, SIDE - side) for _ in range(2))
    return photo.crop((left, top, left + side, top + side))


def wins(encoder, photos, right, wrong, kind=None):
    """For each pair of a right and a wrong picture, whether the right one is more alike: by ours, and by the whole."""
    photo_set = PhotoSet(encoder, photos, kind)

    def by_the_whole(picture):
        return fmean(float(photo.whole @ picture.whole) for photo in photo_set.features)

    outcomes = []
    for measure in (photo_set.likeness, by_the_whole):
        of_right, of_wrong = ([measure(each) for each in encoder.features(group)] for group in (right, wrong))
        outcomes.append([one > other for one in of_right for other in of_wrong])
    return list(zip(*outcomes, strict=True))


def show(label, outcomes):
    ours, whole = (fmean(column) for column in zip(*outcomes, strict=True))
    print(f"{label}: {ours:.1%} of {len(outcomes):,} pairs; the whole picture's cosine {whole:.1%}", flush=True)


def placed(root, subjects):
    return [
        (subject, place, photo)
        for subject, places in subjects.items()
        for place, photo in zip(places.split(), photos_of(root / subject), strict=True)
    ]


def likeness(root, subjects, encoder):
    """Whether the subject in a new place is more alike than another subject in a training place."""
    centred, random = placed(root, subjects), Random(0)
    aside = [(subject, place, cropped(photo, random, 0.72, to_a_corner=True)) for subject, place, photo in centred]
    for framing, rows in (("centred", centred), ("off centre", aside)):
        for count in (1, 2):
            outcomes = []
            for subject, places in subjects.items():
                for trained in combinations(sorted(set(places.split())), count):
                    photos = [photo for whose, place, photo in rows if whose == subject and place in trained]
                    right = [photo for whose, place, photo in rows if whose == subject and place not in trained]
                    wrong = [photo for whose, place, photo in rows if whose != subject and place in trained]
                    outcomes += wins(encoder, photos, right, wrong)
            show(f"The subject, {framing}, from photos in {count} of its places", outcomes)


def dogs(root, _, encoder):
    """Whether a dog's remaining photo is more like its others than another dog's is."""
    folders, outcomes = sorted(root.glob("dog*")), []
    for folder in folders:
        others = [photo for other in folders if other != folder for photo in photos_of(other)]
        for left_out in photos_of(folder):
            outcomes += wins(encoder, [each for each in photos_of(folder) if each is not left_out], [left_out], others)
    show(f"One dog among {len(folders)}", outcomes)


def copies(root, subjects, encoder):
    """Whether a cropped photo, mirrored or not, is a copy, and another photo of the subject is none."""
    random, of_copies, of_originals = Random(0), [], []
    for folder in [root / subject for subject in subjects] + sorted(root.glob("dog*")):
        photos = photos_of(folder)
        for number, photo in enumerate(photos):
            copy = cropped(ImageOps.mirror(photo) if number % 2 else photo, random, random.uniform(0.5, 1))
            others = [other for other in photos if other is not photo]
            of_copies.append(CopyDetector(encoder, photos).copying(copy, *encoder.features([copy])))
            of_originals.append(CopyDetector(encoder, others).copying(photo, *encoder.features([photo])))
    for label, values in (("Cropped copies", of_copies), ("Other photos", of_originals)):
        print(
            f"{label}: copying is {fmean(values):.2f}, and over 0.5 in {sum(v > 0.5 for v in values)} of {len(values)}"
        )


def styles(root, subjects, encoder):
    """Filters stand in for styles. Whether a new thing is more alike in the style than any is without it."""
    folders = [folder for folder in sorted(root.iterdir()) if folder.is_dir() and folder.name not in DESIGN | UNSEEN]
    own = [root / subject for subject in subjects]
    taken = [PhotoSet(encoder, photos_of(folder), None).kind for folder in [*folders, *own]]
    print(f"Taken for a subject: {taken.count('subject')} of {len(taken)} subjects")
    taken, against_new, against_trained = [], [], []
    new = [photos_of(folder)[0] for folder in own]
    for name, stylised in STYLES.items():
        plain = [photos_of(folder)[0] for folder in Random(name).sample(folders, 8)]
        photos = list(map(stylised, plain))
        taken.append(PhotoSet(encoder, photos, None).kind)
        in_style = list(map(stylised, new))
        against_new += wins(encoder, photos, in_style, new)
        against_trained += wins(encoder, photos, in_style, plain)
    print(f"Taken for a style: {taken.count('style')} of {len(taken)} styles")
    show("A new thing in the style, against new things without it", against_new)
    show("The same, against the training photos without it", against_trained)


def prompts(root, subjects, _):
    """The prompt following of a photo under its own setting, and under one that it doesn't show."""
    for name in PROMPT_MODELS:
        judge, right, wrong = ImageTextJudge(name), [], []
        for subject, place, photo in placed(root, subjects):
            opening = f"a photo of sks {subject.rpartition('_')[2]}"
            elsewhere = ["on a beach", "in the snow", "in a forest", "in a city at night"]  # as `init` asks
            for values, settings, asked in ((right, [SETTINGS[place], *elsewhere[:3]], 1), (wrong, elsewhere, 4)):
                texts = [f"{opening} {setting}" for setting in settings]
                for text, rivals in list(zip(texts, rivals_of(texts, [opening]), strict=True))[:asked]:
                    values.append(following(judge.misfits(photo, [text, *rivals])))
        print(f"{name}: {fmean(right):.2f} under a photo's own setting, and {fmean(wrong):.2f} under another")


MEASURES = {measure.__name__: measure for measure in (likeness, dogs, copies, styles, prompts)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("subjects", choices=["design", "unseen"])
    parser.add_argument("measures", nargs="*", metavar="|".join(MEASURES))
    given, encoder = parser.parse_args(), RememberingEncoder()
    for measure in given.measures or MEASURES:
        MEASURES[measure](given.folder, DESIGN if given.subjects == "design" else UNSEEN, encoder)
