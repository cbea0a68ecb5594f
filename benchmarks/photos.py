"""What `check --photos` finds among real photos: python -m benchmarks.photos FOLDER

FOLDER holds a clone of google/dreambooth (Ruiz et al. 2023, CC BY 4.0), whose own list says which subjects are of one
kind. Each subject's photos are checked as they are, and then with one more that is bad, by the code that a run uses.
The thresholds were set on the design subjects, so the figures of the unseen ones are given apart.
"""

import argparse
import shutil
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks.judge.public_pictures import PublicPictures
from search.sweep_file.paths import built_in
from search.sweep_file.schema import Samples
from trainable.config import DataSettings
from trainable.data.dataset import read_dataset
from trainable.data.images import open_image
from trainable.evaluation.features import Encoder
from trainable.evaluation.photo_review import review_photos
from trainable.messages import SubjectFinder
from trainable.models.source import read_model

RESOLUTION, STORED_SIDE = 512, 768
ADDED = "added.jpg"


class RememberingEncoder(Encoder):
    """Encodes each photo once, since it is in many sets."""

    def __init__(self):
        super().__init__(Samples().likeness_model, torch.device("cpu"), RESOLUTION)
        self.seen = {}

    def features(self, pictures):
        for picture in pictures:
            if picture.tobytes() not in self.seen:
                [self.seen[picture.tobytes()]] = super().features([picture])
        return [self.seen[picture.tobytes()] for picture in pictures]


def read(folder):
    settings = DataSettings(path=str(folder), prompt="a photo of sks thing", resolution=RESOLUTION, validation=0)
    return read_dataset(settings, read_model(str(built_in("builtin:toybox"))), seed=0)


def doubts_in(folder, with_the_judge):
    """The kinds of doubt about each photo in a folder, by its name."""
    finder = SubjectFinder(Samples().likeness_model) if with_the_judge else None
    review = review_photos(read(folder), finder, torch.device("cpu"), lambda: None)
    return {Path(each.path).name: {doubt.kind for doubt in review.doubts_about(each)} for each in review.examples}


def out_of_focus(photo, random):
    return photo.filter(ImageFilter.GaussianBlur(random.uniform(0.004, 0.01) * photo.width))


def shaken(photo, random):
    length, angle, colours = (
        round(random.uniform(0.02, 0.05) * photo.width),
        random.uniform(0, np.pi),
        np.asarray(photo),
    )
    steps = [(round(step * np.sin(angle)), round(step * np.cos(angle))) for step in range(length)]
    smeared = sum(np.roll(colours, step, (0, 1)).astype(np.float32) for step in steps) / length
    return Image.fromarray(smeared[length:-length, length:-length].astype(np.uint8))


def saved_again(photo, random):
    side = round(random.uniform(0.5, 1) * photo.width)
    return ImageEnhance.Brightness(photo.resize((side, side))).enhance(random.uniform(0.9, 1.1))


def kinds_of(dataset):
    lines = (dataset / "prompts_and_classes.txt").read_text().partition("Prompts")[0].splitlines()
    return dict(line.strip().split(",") for line in lines if line.count(",") == 1)


def outcomes_for(subject, others, unseen, scratch):
    """Yields what was tried on one subject's photos, and whether it went as it should."""
    folder, random = scratch / subject, Random(subject)
    paths = sorted(folder.iterdir())
    doubted = {name: kinds for name, kinds in doubts_in(folder, with_the_judge=True).items() if kinds}
    print(f"{subject}: {doubted or 'no doubts'}", flush=True)
    yield "A clean set gets no doubt", not doubted
    for other in others:
        shutil.copy(random.choice(sorted((scratch / other).iterdir())), folder / ADDED)
        is_named = "stray" in doubts_in(folder, with_the_judge=True)[ADDED]
        yield "Another subject of its kind is named", is_named
        if subject in unseen and other in unseen:
            yield "Another unseen subject of its kind is named", is_named
        if not is_named:
            print(f"{subject}: a photo of {other} wasn't named", flush=True)
    for path in paths:
        photo, spoil = open_image(str(path)), random.choice([out_of_focus, shaken])
        spoil(photo, random).save(folder / ADDED, quality=90)
        yield "A blur is named", "blurred" in doubts_in(folder, with_the_judge=False)[ADDED]
        saved_again(photo, random).save(folder / ADDED, quality=random.randint(60, 95))
        doubts = doubts_in(folder, with_the_judge=False)
        yield "A duplicate is named", "duplicate" in doubts[ADDED] | doubts[path.name]
    (folder / ADDED).unlink()


def seconds_a_photo(count, scratch):
    """Of reading and checking so many small photos, of which half are alike without being duplicates."""
    folder, random = scratch / str(count), np.random.default_rng(0)
    folder.mkdir()
    shared = random.integers(0, 200, (8, 8, 3))
    for number in range(count):
        own = shared + random.integers(0, 56, (8, 8, 3)) if number % 2 else random.integers(0, 256, (8, 8, 3))
        Image.fromarray(own.astype(np.uint8)).resize((64, 64), Image.Resampling.NEAREST).save(folder / f"{number}.png")
    started = time.process_time()
    read(folder)
    return (time.process_time() - started) / count


def main(clones, scratch):
    dataset = clones / "dreambooth/dataset"
    kinds, outcomes = kinds_of(dataset), defaultdict(list)
    unseen = PublicPictures(clones, unseen=True).subjects
    subjects = [*PublicPictures(clones, unseen=False).subjects, *unseen]
    for subject in subjects:
        (scratch / subject).mkdir()
        for path in (dataset / subject).glob("*.jpg"):
            photo = open_image(str(path))
            photo.thumbnail((STORED_SIDE, STORED_SIDE))
            photo.save(scratch / subject / path.name, quality=95)
    with patch("trainable.evaluation.photo_review.Encoder", return_value=RememberingEncoder()):
        for subject in subjects:
            others = [other for other in subjects if other != subject and kinds[other] == kinds[subject]]
            for what, went_well in outcomes_for(subject, others * 3, unseen, scratch):
                outcomes[what, "unseen" if subject in unseen else "design"].append(went_well)
    for (what, group), of_each in sorted(outcomes.items()):
        print(f"{what}, among the {group} subjects: {sum(of_each)} of {len(of_each)}")
    for count in (500, 5000):
        print(f"Checking {count:,} small photos takes {1000 * seconds_a_photo(count, scratch):.1f} ms for each.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args().folder, Path(temporary))
