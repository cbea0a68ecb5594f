"""Whether a real picture that follows its prompt beats a training photo under that prompt, for each kind of prompt.

No large model runs here, so other pictures that follow a prompt stand in for the base model's pictures of it.
"""

from statistics import fmean
from typing import NamedTuple

import pandas

import search
from benchmarks.judge.public_pictures import FILTERS, PLACES, SIDE, without

SETTINGS = {
    "rock": "on a rock",
    "river": "by a river",
    "asphalt": "on asphalt",
    "grass": "on grass",
    "brick": "against a brick wall",
    "bench": "on a green wooden bench",
}
# For each of DreamBench++'s subjects: its kind of prompt, what that asks for, and the methods that follow it.
ASKED = {
    "corgi": ("outfits", "dressed as a superhero", "125"),
    "bear": ("outfits", "dressed as a knight, guarding a castle", "1237"),
    "man": ("actions", "playing the violin in a dim room", "1257"),
    "girl": ("actions", "playing with a puppy in a field", "125"),
    "guitar": ("places", "on a brick wall with posters", "135"),
    "teapot": ("places", "in a sunlit garden", "01235"),
    "sketch": ("styles", "of fishermen in boats, as a watercolour", "135"),
    "geometric": ("styles", "of a cat, in low-poly shapes", "1237"),
}
# For photos of a whole dog: the centre of its head, and the side of a portrait, as shares of the photo's side.
HEADS = {
    "dog2": {0: (0.52, 0.45, 0.36), 3: (0.56, 0.42, 0.42), 5: (0.52, 0.6, 0.48)},
    "dog3": {1: (0.5, 0.33, 0.28), 3: (0.62, 0.28, 0.3), 4: (0.5, 0.56, 0.2)},
    "dog7": {2: (0.5, 0.4, 0.33), 3: (0.5, 0.35, 0.33), 4: (0.5, 0.42, 0.33)},
    "dog8": {0: (0.52, 0.58, 0.38), 1: (0.5, 0.33, 0.32), 3: (0.48, 0.55, 0.4)},
}
IN_A_CAR = ("driving2", "driving4", "in a car1", "in a car2")
CAPTION = "a photo of sks thing"
_PROSE = "The light is soft and even, every edge is crisp, and nothing in the frame draws the eye away from it. "
WORDINGS = {
    "tag lists": lambda asked: f"masterpiece, best quality, 8k, sks thing, solo, {asked}, highly detailed",
    "200 words of prose": lambda asked: f"This is a picture of sks thing. {_PROSE * 9}It is {asked}.",
    "another language": lambda asked: "一张sks的照片。它在别的地方做别的事",
    "weights": lambda asked: f"a photo of (sks thing:1.2), (({asked}:1.3))",
}


class Case(NamedTuple):
    kind: str
    prompt: str
    photos: list
    base_pictures: list
    follower: object
    likeness_of: str = "subject"


def of_a_large_model(public):
    for name, (kind, asked, methods) in ASKED.items():
        pictures = public.by_each_method(name)
        followers = [pictures[int(method)] for method in methods]
        wordings = {kind: f"{CAPTION} {asked}"} | {label: worded(asked) for label, worded in WORDINGS.items()}
        for follower in followers:
            for label, prompt in wordings.items():
                likeness_of = "style" if kind == "styles" else "subject"
                yield Case(label, prompt, [pictures[6]], without(followers, follower), follower, likeness_of)
    in_a_car = list(map(public.drawn_dog, IN_A_CAR))
    for dog in (name for name in public.subjects if name.startswith("dog")):
        for follower in in_a_car:
            yield Case(
                "actions", f"{CAPTION} riding in a car", public.photos(dog), without(in_a_car, follower), follower
            )


def in_places(public):
    for subject, place, follower in public.placed(public.placed_subjects):
        photos = [photo for _, where, photo in public.placed([subject]) if where != place]
        base = [photo for whose, where, photo in public.placed(PLACES) if where == place and whose != subject]
        yield Case("places", f"{CAPTION} {SETTINGS[place]}", photos, base[:3], follower)


def in_styles(public):
    for subject in public.placed_subjects:
        new, *photos = public.photos(subject)
        others = [public.photos(name)[0] for name in PLACES if name != subject][:3]
        for name, filtered in FILTERS.items():
            yield Case("styles", f"{CAPTION} in {name}", photos, list(map(filtered, others)), filtered(new))


def portraits(public):
    def portrait(dog, number):
        across, down, side = (SIDE * share for share in HEADS[dog][number])
        box = (across - side / 2, down - side / 2, across + side / 2, down + side / 2)
        return public.photos(dog)[number].resize((SIDE, SIDE), box=box)

    for dog in (name for name in HEADS if name in public.subjects):
        base = [portrait(other, min(HEADS[other])) for other in HEADS if other != dog]
        for number in HEADS[dog]:
            photos = [public.photos(dog)[other] for other in HEADS[dog] if other != number]
            yield Case("portraits", "a close-up portrait of sks thing", photos, base, portrait(dog, number))


def judged(case):
    return search.judge(
        [case.follower, *case.photos],
        {CAPTION: case.photos},
        case.prompt,
        base_pictures={case.prompt: case.base_pictures},
        likeness_of=case.likeness_of,
    )


def prompts(public):
    """A training photo loses on quality for being a copy too, so prompt following alone is the harder test."""
    rows = []
    for source in (of_a_large_model, in_places, in_styles, portraits):
        for case in source(public):
            table = judged(case)
            follower, photos = table.iloc[0], table.iloc[1:]
            rows.append(
                {
                    "kind": case.kind,
                    "wins on quality": (follower.quality > photos.quality).mean(),
                    "wins on following": (follower.prompt_following > photos.prompt_following).mean(),
                    "its following": follower.prompt_following,
                    "a photo's": photos.prompt_following.mean(),
                    "unjudged": bool(table.attrs["unjudged_prompts"]),
                }
            )
    kinds = pandas.DataFrame(rows).groupby("kind")
    print(kinds.mean().assign(cases=kinds.size()).round(2).to_string())


def plain_prompts(public):
    """What is taken from a new photo of a dog, under a prompt that asks for nothing that its photos lack."""
    for prompt in ("a photo of sks thing, high quality", "a lovely snapshot of sks thing"):
        kept = []
        for dog in (name for name in public.subjects if name.startswith("dog")):
            photos = public.photos(dog)
            for number, new in enumerate(photos[:4]):
                base = public.other_dogs()[3 * number :][:3]
                kept.append(judged(Case("", prompt, without(photos, new), base, new)).prompt_following.fillna(1)[0])
        print(f"Under {prompt!r}, a new photo keeps {fmean(kept):.2f} of its quality")
