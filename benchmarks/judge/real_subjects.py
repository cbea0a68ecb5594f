"""Likeness and copying on real photos."""

from functools import cache
from itertools import combinations
from random import Random
from statistics import fmean

import torch
from PIL import ImageOps

from benchmarks.judge.public_pictures import FILTERS, PLACES, SIDE, without
from search.sweep_file.schema import Samples
from trainable.evaluation.copying import CopyDetector
from trainable.evaluation.features import Encoder
from trainable.evaluation.likeness import PhotoSet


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
def the_encoder():
    return RememberingEncoder()


def cropped(photo, random, side, to_a_corner=False):
    side = round(side * SIDE)
    left, top = (random.choice([0, SIDE - side]) if to_a_corner else random.randint(0, SIDE - side) for _ in range(2))
    return photo.crop((left, top, left + side, top + side))


def wins(photos, right, wrong):
    """For each pair of a right and a wrong picture, whether the right one is more alike: by ours, and by the whole."""
    encoder = the_encoder()
    photo_set = PhotoSet(encoder, photos, None)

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


def likeness(public):
    """Whether the subject in a new place is more alike than another subject in a training place."""
    centred, random = public.placed(public.placed_subjects), Random(0)
    aside = [(subject, place, cropped(photo, random, 0.72, to_a_corner=True)) for subject, place, photo in centred]
    for framing, rows in (("centred", centred), ("off centre", aside)):
        for count in (1, 2):
            outcomes = []
            for subject in public.placed_subjects:
                for trained in combinations(sorted(set(PLACES[subject].split())), count):
                    photos = [photo for whose, place, photo in rows if whose == subject and place in trained]
                    right = [photo for whose, place, photo in rows if whose == subject and place not in trained]
                    wrong = [photo for whose, place, photo in rows if whose != subject and place in trained]
                    outcomes += wins(photos, right, wrong)
            show(f"The subject, {framing}, from photos in {count} of its places", outcomes)


def dogs(public):
    """Whether a dog's remaining photo is more like its others than another dog's is."""
    names, outcomes = [name for name in public.all_subjects if name.startswith("dog")], []
    for name in names:
        others = [photo for other in names if other != name for photo in public.photos(other)]
        for left_out in public.photos(name):
            outcomes += wins(without(public.photos(name), left_out), [left_out], others)
    show(f"One dog among {len(names)}", outcomes)


def copies(public):
    """Whether a cropped photo, mirrored or not, is a copy, and another photo of the subject is none."""
    encoder, random, of_copies, of_originals = the_encoder(), Random(0), [], []
    for photos in map(public.photos, public.subjects):
        for number, photo in enumerate(photos):
            copy = cropped(ImageOps.mirror(photo) if number % 2 else photo, random, random.uniform(0.5, 1))
            of_copies.append(CopyDetector(encoder, photos).copying(copy, *encoder.features([copy])))
            of_originals.append(
                CopyDetector(encoder, without(photos, photo)).copying(photo, *encoder.features([photo]))
            )
    for label, values in (("Cropped copies", of_copies), ("Other photos", of_originals)):
        caught = sum(value > 0.5 for value in values)
        print(f"{label}: copying is {fmean(values):.2f}, and over 0.5 in {caught} of {len(values)}")


def styles(public):
    """Whether a new thing is more alike in the style than any is without it."""
    taken = [PhotoSet(the_encoder(), public.photos(name), None).kind for name in public.all_subjects]
    print(f"Taken for a subject: {taken.count('subject')} of {len(taken)} subjects")
    taken, against_new, against_trained = [], [], []
    new = [public.photos(name)[0] for name in public.placed_subjects]
    others = [name for name in public.all_subjects if name not in PLACES]
    for style, filtered in FILTERS.items():
        plain = [public.photos(name)[0] for name in Random(style).sample(others, 8)]
        photos, in_style = list(map(filtered, plain)), list(map(filtered, new))
        taken.append(PhotoSet(the_encoder(), photos, None).kind)
        against_new += wins(photos, in_style, new)
        against_trained += wins(photos, in_style, plain)
    print(f"Taken for a style: {taken.count('style')} of {len(taken)} styles")
    show("A new thing in the style, against new things without it", against_new)
    show("The same, against the training photos without it", against_trained)
