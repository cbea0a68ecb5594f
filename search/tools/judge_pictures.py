"""`search.judge`: the built-in judge, on any pictures."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas
import torch
from PIL import Image, ImageOps
from pydantic import ValidationError

from search.config.pictures import DEFAULT_PROMPT_MODEL
from search.config.prompts import rivals_of
from search.config.schema import NO_PROMPT_JUDGE, Samples
from trainable.data.folder import list_folder
from trainable.data.images import UNREADABLE, open_image
from trainable.errors import InputError
from trainable.evaluation.copying import MAX_PHOTOS, CopyDetector
from trainable.evaluation.features import Encoder
from trainable.evaluation.likeness import PhotoSet
from trainable.evaluation.prompt_following import ImageTextJudge, prompt_following
from trainable.messages import BASE_MODEL

Given = Path | Image.Image

_LARGEST_SIDE = 448  # that is kept of a picture; the judges see less


def judge_pictures(
    pictures: Any, photos: Any, prompts: str | Sequence[str] | None, masks: Any, keys: Mapping[str, str]
) -> pandas.DataFrame:
    """A row of measures for each picture. `keys` are those of `samples`."""
    samples = _checked(keys)
    pictures, (photos, own_masks) = _listed(pictures, "pictures")[0], _listed(photos, "photos")
    masks = own_masks if masks is None else _listed(masks, "masks")[0]
    prompts = [prompts] * len(pictures) if isinstance(prompts, str) else prompts
    if len(masks) != len(photos):
        raise InputError(f"Give a mask for each photo: there are {len(masks)} for {len(photos)}.")
    if prompts is not None and len(prompts) != len(pictures):
        raise InputError(f"Give one prompt, or one for each picture: there are {len(prompts)} for {len(pictures)}.")

    opened = [_opened(photo) for photo in photos[:MAX_PHOTOS]]
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    encoder = Encoder(samples.likeness_model, device, resolution=max(min(photo.size) for photo in opened))
    kind = None if samples.likeness_of == "auto" else samples.likeness_of
    photo_set = PhotoSet(
        encoder, opened, kind, [mask and _mask(mask, photo) for mask, photo in zip(masks, opened, strict=False)]
    )
    copies = CopyDetector(encoder, opened)

    judged = [_opened(picture) for picture in pictures]
    rows = []
    for picture in judged:
        [features] = encoder.features([picture])
        rows.append({"likeness": photo_set.likeness(features), "copying": copies.copying(picture, features)})
    names = [str(picture) if isinstance(picture, Path) else number for number, picture in enumerate(pictures)]
    table = pandas.DataFrame(rows, index=pandas.Index(names, name="picture"))
    if prompts is not None and samples.prompt_model != NO_PROMPT_JUDGE:
        judge, rivals = ImageTextJudge(samples.prompt_model or DEFAULT_PROMPT_MODEL), rivals_of(prompts, captions=[])
        followed = prompt_following(judge, judged, prompts, rivals).tolist()
        table["prompt_following"] = [
            value if has else float("nan") for value, has in zip(followed, rivals, strict=True)
        ]
    table.attrs = {"likeness_of": photo_set.kind, "likeness_of_photos": photo_set.likeness_to_each_other}
    return table


def _checked(keys: Mapping[str, str]) -> Samples:
    try:
        samples = Samples.model_validate({key: os.fspath(value) for key, value in keys.items()})
    except ValidationError as error:
        raise InputError(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}.") from None
    if samples.prompt_model == BASE_MODEL:
        raise InputError("prompt_model: there is no base model here. Name a CLIP or SigLIP model, or leave it out.")
    names = {"likeness_model": samples.likeness_model, "prompt_model": samples.prompt_model}
    folders = {key: str(Path(name).resolve()) for key, name in names.items() if name and Path(name).is_dir()}
    return samples.model_copy(update=folders)


def _listed(given: Any, what: str) -> tuple[list[Given], list[Given | None]]:
    """Each picture, with the mask that it has in its folder, if one was named."""
    pictures: list[Given] = []
    masks: list[Given | None] = []
    for item in [given] if isinstance(given, str | os.PathLike | Image.Image) else given:
        if not isinstance(item, str | os.PathLike | Image.Image):
            raise InputError(f"The {what} should be paths or PIL images, and one is a {type(item).__name__}.")
        if not isinstance(item, Image.Image) and Path(item).is_dir():
            entries = list_folder(Path(item), masked=True).entries
            pictures += [entry.path for entry in entries]
            masks += [entry.mask for entry in entries]
        else:
            pictures.append(item if isinstance(item, Image.Image) else Path(item))
            masks.append(None)
    if not pictures:
        raise InputError(f"There are no {what} in {given!r}.")
    return pictures, masks


def _mask(given: Given, photo: Image.Image) -> Image.Image:
    mask = _opened(given)
    if not mask.getbbox() or not math.isclose(mask.width / mask.height, photo.width / photo.height, rel_tol=0.02):
        raise InputError(f"A mask should have its photo's shape, and be white on the subject. This one isn't: {given}.")
    return mask


def _opened(given: Given) -> Image.Image:
    try:
        image = open_image(str(given)) if isinstance(given, Path) else ImageOps.exif_transpose(given).convert("RGB")
    except UNREADABLE as error:
        raise InputError(f"{given} can't be read as an image ({error}).") from None
    return ImageOps.cover(image, (_LARGEST_SIDE, _LARGEST_SIDE)) if min(image.size) > _LARGEST_SIDE else image
