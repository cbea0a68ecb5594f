"""The defaults that a sweep file's schema can't state, since they follow from the model or from an earlier run."""

import math
from dataclasses import replace
from typing import Any

from search.planning.settled import Settled
from search.sweep_file.reader import SweepFile
from trainable.models.source import ModelSource
from trainable.objective import LOSS, PICTURES


def with_defaults(file: SweepFile, defaults: dict[str, Any]) -> SweepFile:
    """Gives these values, named like `data.validation`, to the keys that the file doesn't set."""
    for name, value in defaults.items():
        section_name, _, key = name.partition(".")
        section = getattr(file, section_name)
        if key not in section.model_fields_set:
            file = replace(file, **{section_name: section.model_copy(update={key: value})})
    return file


def with_a_level_for_each_denoiser(file: SweepFile, model: ModelSource) -> SweepFile:
    """Raises the default `noise_levels` until one falls to the first of two denoisers, which takes only high noise."""
    if model.boundary >= 1:
        return file
    enough = math.floor(0.5 / (1 - model.boundary)) + 1
    if enough <= file.search.noise_levels:
        return file
    return with_defaults(file, {"search.noise_levels": enough})


def with_picture_defaults(file: SweepFile, model: ModelSource, settled: Settled, warnings: list[str]) -> SweepFile:
    """Lets pictures decide for a file with prompts. Then no photo is held out, since the loss picks nothing."""
    if model.starts_from_a_picture:  # its pictures are judged against held-out ones
        return file
    objective = PICTURES if file.samples.prompts else LOSS
    if settled.objective == LOSS and objective == PICTURES and "objective" not in file.search.model_fields_set:
        warnings.append("this sweep began under objective: loss, and keeps that. For pictures to decide, rename it.")
    file = with_defaults(file, {"search.objective": (settled.objective or objective).name})
    if file.objective.by_pictures:
        file = with_defaults(file, {"data.validation": 0.0})
    return file
