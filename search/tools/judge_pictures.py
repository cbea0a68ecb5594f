"""`search.judge`: the built-in judge, on any pictures."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas
import torch
from PIL import Image, ImageOps
from pydantic import ValidationError

from search.planning.criteria import IMAGE_TEXT_MODEL, face_model_for
from search.planning.prompts import requests_of
from search.sweep_file.schema import NO_PROMPT_JUDGE, Samples
from search.tools.given_pictures import GivenPicture, given_photos, given_pictures
from trainable.data.images import fit
from trainable.errors import InputError
from trainable.evaluation.copying import MAX_PHOTOS
from trainable.evaluation.judge import Measures, PictureJudge, count_from, judgement_of
from trainable.evaluation.likeness import MAX_MATCHED
from trainable.evaluation.references import Photo, References
from trainable.messages import BASE_MODEL, Criteria

_LARGEST_SIDE = 1024  # that is kept of a photo, where no base pictures give the size
_PICTURES_AT_ONCE = 16  # that are open


def judge_pictures(
    pictures: Any,
    photos: Any,
    prompts: str | Sequence[str] | None,
    base_pictures: Mapping[str, Any] | None,
    masks: Any,
    keys: Mapping[str, str],
) -> pandas.DataFrame:
    """A row of measures for each picture. `keys` are those of `samples`."""
    samples = _checked(keys)
    pictures, of_subjects = given_pictures(pictures, "pictures"), isinstance(photos, Mapping)
    photos = given_photos(photos, masks)
    asked = _prompt_for_each_picture(prompts, base_pictures, len(pictures))
    base = {} if base_pictures is None else _opened_base(base_pictures, asked)
    if not (base or of_subjects):
        photos = [replace(photo, subject="") for photo in photos]

    references = _references(photos, base)
    captions = {name: [photo.caption for photo in photos if photo.subject == name] for name in references.photos}
    requests = requests_of([*base, *asked], captions)
    if not base:  # then nothing can be rewarded, and every picture is given a likeness
        requests = tuple(replace(request, subjects=request.subjects or tuple(captions)) for request in requests)
    face_model, warning = face_model_for(samples, references.resolution)
    if warning:
        warnings.warn(warning, stacklevel=3)
    prompt_model = _prompt_model(samples, bool(base)) if base or prompts is not None else None
    criteria = Criteria(samples.likeness_model, requests, samples.chosen_likeness, face_model, prompt_model)
    judge = PictureJudge(criteria, references, base, torch.device("cuda" if torch.cuda.is_available() else "cpu"))

    measures: list[Measures] = []
    for start in range(0, len(pictures), _PICTURES_AT_ONCE):
        some = slice(start, start + _PICTURES_AT_ONCE)
        measures += judge.measure([picture.open() for picture in pictures[some]], asked[some])
    table = _table(measures, pictures, _mean_of_the_base(judge, base), has_prompts=prompt_model is not None)
    table.attrs = _attributes(judge)
    return table


def _checked(keys: Mapping[str, str]) -> Samples:
    try:
        samples = Samples.model_validate({key: os.fspath(value) for key, value in keys.items()})
    except ValidationError as error:
        raise InputError(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}.") from None
    names = {key: getattr(samples, key) for key in ("likeness_model", "face_model")}
    names["prompt_model"] = samples.named_prompt_model
    folders = {key: str(Path(name).resolve()) for key, name in names.items() if name and Path(name).is_dir()}
    return samples.model_copy(update=folders)


def _prompt_for_each_picture(prompts: str | Sequence[str] | None, base_pictures: object, count: int) -> list[str]:
    if prompts is None and base_pictures is not None:
        raise InputError("With base_pictures, give the prompts too: one for all the pictures, or one for each.")
    if prompts is None or isinstance(prompts, str):
        return [prompts or ""] * count
    if len(prompts) != count:
        raise InputError(f"Give one prompt, or one for each picture: there are {len(prompts)} for {count}.")
    return list(prompts)


def _opened_base(base_pictures: Mapping[str, Any], prompts: Sequence[str]) -> dict[str, list[Image.Image]]:
    if not isinstance(base_pictures, Mapping):
        raise InputError("base_pictures should be a dict, with the base model's pictures of each prompt under it.")
    for prompt in prompts:
        if prompt not in base_pictures:
            raise InputError(f"base_pictures has none for {prompt!r}. Give three or more for each prompt.")
    return {
        prompt: [picture.open() for picture in given_pictures(given, f"base pictures of {prompt!r}")]
        for prompt, given in base_pictures.items()
    }


def _prompt_model(samples: Samples, has_base_pictures: bool) -> str | None:
    if samples.prompt_model == NO_PROMPT_JUDGE:
        return None
    if samples.prompt_model == BASE_MODEL and not has_base_pictures:
        raise InputError("prompt_model: base needs base_pictures. Give those, or leave it out.")
    return samples.prompt_model or (BASE_MODEL if has_base_pictures else IMAGE_TEXT_MODEL)


def _references(photos: Sequence[GivenPicture], base: Mapping[str, Sequence[Image.Image]]) -> References:
    """The photos to judge against. With base pictures, they are ordered and cropped as a sweep would have them."""
    drawn = next((pictures[0] for pictures in base.values()), None)
    side = round(math.sqrt(drawn.width * drawn.height)) if drawn else _LARGEST_SIDE

    def fitted(image: Image.Image) -> Image.Image:
        if drawn and drawn.width == drawn.height:
            return fit(image, None, drawn.size).image
        return ImageOps.cover(image, (side, side)) if min(image.size) > side else image

    by_subject: dict[str, list[Photo]] = {subject: [] for subject in sorted({photo.subject for photo in photos})}
    photos = sorted(photos, key=GivenPicture.content) if drawn else photos
    for photo in photos:
        if len(by_subject[photo.subject]) < MAX_MATCHED:
            image = photo.open()
            whole_mask = photo.open_mask(image)
            mask = whole_mask and fitted(whole_mask)
            if mask and not mask.getbbox():
                raise InputError(
                    f"Photos are cropped to their middle square, and this mask is black there: {photo.mask}."
                )
            by_subject[photo.subject].append(Photo(fitted(image), mask))
    resolution = side if drawn else max(min(photo.image.size) for its in by_subject.values() for photo in its)
    return References(resolution, by_subject, (fitted(photo.open()) for photo in photos[:MAX_PHOTOS]))


def _mean_of_the_base(judge: PictureJudge, base: Mapping[str, Sequence[Image.Image]]) -> float:
    pictures = [picture for of_a_prompt in base.values() for picture in of_a_prompt]
    prompts = [prompt for prompt, of_a_prompt in base.items() for _ in of_a_prompt]
    return fmean(judgement_of(judge.measure(pictures, prompts)).qualities) if base else 0.0


def _table(
    measures: Sequence[Measures], pictures: Sequence[GivenPicture], mean_of_the_base: float, has_prompts: bool
) -> pandas.DataFrame:
    names = [str(each.source) if isinstance(each.source, Path) else number for number, each in enumerate(pictures)]
    columns = ["likeness", "copying", "prompt_following"] if has_prompts else ["likeness", "copying"]
    values = {column: [getattr(each, column) for each in measures] for column in columns}
    table = pandas.DataFrame(values, index=pandas.Index(names, name="picture"), dtype=float)
    judgement = judgement_of(measures)
    if judgement.qualities:
        count_from(mean_of_the_base, judgement)
        table["quality"] = judgement.qualities
        table["fault"] = [result.fault for result in judgement.pictures]
    return table


def _attributes(judge: PictureJudge) -> dict[str, object]:
    """The table's `attrs`. With several subjects, those on likeness are dicts with a value for each."""
    kinds = judge.assumptions.likeness_of
    of_photos = {name: subject.likeness_to_each_other for name, subject in judge.subjects.items()}
    [first, *others] = judge.subjects
    return {
        "likeness_of": kinds if others else kinds[first],
        "likeness_of_photos": of_photos if others else of_photos[first],
        "unjudged_prompts": judge.assumptions.unjudged_prompts,
    }
