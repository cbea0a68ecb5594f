"""What a real subject earns in the wrong colours, and in other light."""

from random import Random

import numpy as np
import pandas
from PIL import Image

import search
from benchmarks.judge.public_pictures import without

# A turn of the hue leaves these as they were, or nearly.
NEARLY_GREY = (
    "backpack_dog berry_bowl cat2 colorful_sneaker dog3 dog8 fancy_boot grey_sloth_plushie pink_sunglasses robot_toy "
    "shiny_sneaker teapot wolf_plushie"
)
LIGHTS = [(0.4, 0.4, 0.4), (1.7, 1.7, 1.7), (1.25, 1, 0.6), (0.7, 0.95, 1.35)]  # dim, bright, warm and cool
TURNS = (64, 128, 192)  # of 256
PROMPT = "a photo of sks thing"


def relit(photo, light):
    linear = (np.asarray(photo) / 255) ** 2.2 * light
    return Image.fromarray((255 * linear.clip(0, 1) ** (1 / 2.2)).round().astype(np.uint8))


def turned(photo, turn):
    hue, saturation, value = photo.convert("HSV").split()
    return Image.merge("HSV", (hue.point(lambda level: (level + turn) % 256), saturation, value)).convert("RGB")


def qualities(public, subject):
    """For two of a subject's photos, each judged against the others. Other subjects stand in for the base model."""
    others = Random(subject).sample([name for name in public.all_subjects if name != subject], 6)
    strangers = public.other_dogs() if subject.startswith("dog") else [public.photos(name)[0] for name in others]
    photos = public.photos(subject)
    for photo in (photos[0], photos[-1]):
        shown = [("right", photo), *(("another subject", each) for each in strangers[4:6])]
        shown += [("other light", relit(photo, light)) for light in LIGHTS]
        shown += [("wrong colours", turned(photo, turn)) for turn in TURNS]
        table = search.judge(
            [picture for _, picture in shown],
            {PROMPT: without(photos, photo)},
            PROMPT,
            base_pictures={PROMPT: strangers[:4]},
            likeness_of="subject",
        )
        yield table.assign(subject=subject, shows=[label for label, _ in shown])


def colours(public):
    table = pandas.concat(each for subject in public.subjects for each in qualities(public, subject))
    with_a_colour = table[~table.subject.isin(NEARLY_GREY.split())]
    for label, rows in (("subjects with a colour", with_a_colour), ("subjects, grey ones too", table)):
        means = rows.groupby("shows").quality.mean()
        credits = ", ".join(f"{shows} {mean / means['right']:.2f}" for shows, mean in means.drop("right").items())
        print(f"{rows.subject.nunique()} {label}: a right photo has {means['right']:.2f}. Credit to {credits}")
