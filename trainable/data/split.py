"""Splitting the examples into those that trials train on and those that they are scored on."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainable.config import DataSettings
from trainable.data.example import Example
from trainable.data.held_out import DEFAULT_MAX_HELD_OUT, Lookalikes, choose_held_out
from trainable.errors import InputError
from trainable.formats.files import digest
from trainable.phrases import first_few
from trainable.registry.families import Family


class ExampleSplit(NamedTuple):
    """The two sides of the split, and warnings about any examples that are on neither."""

    training: list[Example]
    validation: list[Example]
    warnings: list[str]


def split_examples(
    examples: list[Example],
    validation_folder: list[Example],
    settings: DataSettings,
    family: Family,
    thumbnails: Mapping[str, np.ndarray],
    seed: int,
) -> ExampleSplit:
    """Scores on the user's validation folder, or else holds some examples out, or else scores on training ones."""
    shuffled = sorted(examples, key=lambda example: digest(seed, example.content))
    lookalikes = Lookalikes({} if settings.keep_near_duplicates else thumbnails, _distinct_pixels(shuffled))
    candidates = _distinct_pixels(_fit_to_score_on(shuffled, family))
    if validation_folder:
        held_out = {example.pixels for example in validation_folder}
        validation = validation_folder
    else:
        held_out = choose_held_out(candidates, settings.validation, lookalikes)
        validation = _without_copies([example for example in examples if example.pixels in held_out])
    if held_out.issuperset(candidates):
        raise _nothing_to_train_on(examples)

    warnings = []
    training = [example for example in examples if example.pixels not in held_out]
    if validation_folder and len(training) < len(examples):
        in_both = len(examples) - len(training)
        warnings.append(f"{in_both} images are also in the validation folder, and aren't trained on.")
    training = _without_near_duplicates(training, lookalikes.of_any(held_out), warnings)

    if validation:
        return ExampleSplit(training, _first_pieces_first(validation), warnings)
    scored = _first_pieces_first(_fit_to_score_on(training, family))[:DEFAULT_MAX_HELD_OUT]
    return ExampleSplit(training, scored, warnings)


def _distinct_pixels(examples: list[Example]) -> list[str]:
    """The digest of each distinct photo or clip, in order. Copies share one, as do a clip's pieces."""
    return list(dict.fromkeys(example.pixels for example in examples))


def _fit_to_score_on(examples: list[Example], family: Family) -> list[Example]:
    """The examples that trials may be scored on.

    For a model that animates a picture these are the clips, since a photo's right answer would be not to move.
    """
    clips = [example for example in examples if example.frame_numbers]
    return clips if family.animates and clips else examples


def _without_copies(examples: list[Example]) -> list[Example]:
    distinct = {(example.pixels, example.piece): example for example in examples}
    return list(distinct.values())


def _first_pieces_first(examples: list[Example]) -> list[Example]:
    """Puts every clip's first piece before any later one, so that a few samples don't all start from one clip."""
    return sorted(examples, key=lambda example: example.frame_numbers[:1])


def _without_near_duplicates(training: list[Example], near_duplicates: set[str], warnings: list[str]) -> list[Example]:
    """Drops the examples with these `pixels`, unless that would leave none."""
    kept = [example for example in training if example.pixels not in near_duplicates]
    if not kept:
        warnings.append(
            "Every image is nearly the same as a held-out one, so the score rewards memorising. Add others."
        )
        return training
    dropped = sorted(Path(example.path).name for example in training if example.pixels in near_duplicates)
    if dropped:
        warnings.append(f"Near-duplicates of a held-out image aren't trained on: {first_few(dropped)}.")
    return kept


def _nothing_to_train_on(examples: list[Example]) -> InputError:
    has_clips = any(example.frame_numbers for example in examples)
    what = "clip to train on, since each is held out whole" if has_clips else "image to train on"
    remedy = "Hold out fewer, or set it to 0 to score on the training images."
    return InputError.at("data.validation", f"leaves no {what}. {remedy}")
