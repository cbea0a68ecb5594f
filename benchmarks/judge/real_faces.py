"""Whether the judge tells one real person from another, and a person from a pet."""

from statistics import fmean

import pandas

import search

PROMPT = "a photo of ohwx man"
PHOTOS = 5  # of a person's 11; the rest are judged


def judged(people, own, **keys):
    """A person's remaining photos and the strangers'. The first of each stranger's stands in for the base model's."""
    strangers = [photos for photos in people if photos is not own]
    pictures = [*own[PHOTOS:], *(photo for photos in strangers for photo in photos[1:])]
    base = {PROMPT: [photos[0] for photos in strangers]}
    table = search.judge(pictures, {PROMPT: own[:PHOTOS]}, PROMPT, base_pictures=base, **keys)
    return table.assign(is_own=table.index < len(own) - PHOTOS, taken_for=table.attrs["likeness_of"])


def faces(public, face_model):
    people = public.people()
    for label, keys in (("A face embedder", {"face_model": face_model}), ("DINOv2", {"likeness_of": "subject"})):
        tables = [judged(people, own, **keys) for own in people]
        wins = [
            own > other
            for each in tables
            for own in each.likeness[each.is_own]
            for other in each.likeness[~each.is_own]
        ]
        table = pandas.concat(tables)
        means = table.groupby("is_own").quality.mean()
        print(
            f"{label}: the person is more alike than a stranger in {fmean(wins):.1%} of {len(wins):,} pairs.", end=" "
        )
        print(f"Their qualities are {means[True]:.2f} and {means[False]:.2f}. Judged as: {set(table.taken_for)}")

    def taken_for(photos):
        return search.judge(photos[0], photos, face_model=face_model).attrs["likeness_of"]

    mistaken = [subject for subject in public.all_subjects if taken_for(public.photos(subject)) == "face"]
    print(f"Of {len(public.all_subjects)} pets and things, these are taken for a person: {mistaken}")
    print(f"One photo of each of {len(people)} people is taken for a {taken_for([photos[0] for photos in people])}")
