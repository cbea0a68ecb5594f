"""Reading what a caller gives `search.judge`: paths, PIL images and folders of them."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from trainable.data.example import content_digest
from trainable.data.folder import list_folder, subjects_of
from trainable.data.images import UNREADABLE, as_shown, open_image
from trainable.errors import InputError


@dataclass(frozen=True)
class GivenPicture:
    """A picture that isn't opened yet, with what its folder or the caller says of it."""

    source: Path | Image.Image
    mask: Path | Image.Image | None = None
    caption: str = ""
    subject: str = ""  # the prompt of its folder

    def open(self) -> Image.Image:
        """The picture, upright and in RGB, as a viewer shows it."""
        return _opened(self.source)

    def open_mask(self, photo: Image.Image) -> Image.Image | None:
        """Its mask, if it has one, which must fit the opened photo."""
        if self.mask is None:
            return None
        mask = _opened(self.mask)
        if not mask.getbbox() or not math.isclose(mask.width / mask.height, photo.width / photo.height, rel_tol=0.02):
            wanted = "A mask should have its photo's shape, and be white on the subject."
            raise InputError(f"{wanted} This one isn't: {self.mask}.")
        return mask

    def content(self) -> str:
        """The digest by which a sweep orders its photos."""
        if isinstance(self.source, Path) and self.source.is_file():
            return content_digest([self.source.read_bytes()])
        return content_digest([self.open().tobytes()])

    def as_a_photo_of(self, prompt: str) -> "GivenPicture":
        """The picture with this prompt as its subject, and as its caption too unless it has one of its own."""
        has_its_own_caption = self.caption and not self.subject
        return replace(self, caption=self.caption if has_its_own_caption else prompt, subject=prompt)


def given_pictures(given: Any, what: str) -> list[GivenPicture]:
    """The pictures in one path or image, or in several. `what` names them in a message."""
    pictures: list[GivenPicture] = []
    for item in [given] if isinstance(given, str | os.PathLike | Image.Image) else given:
        if isinstance(item, Image.Image):
            pictures.append(GivenPicture(item))
        elif not isinstance(item, str | os.PathLike):
            raise InputError(f"The {what} should be paths or PIL images, and one is a {type(item).__name__}.")
        elif Path(item).is_dir():
            entries = list_folder(Path(item), masked=True).entries
            for entry, subject in zip(entries, subjects_of(entries), strict=True):
                pictures.append(GivenPicture(entry.path, entry.mask, entry.caption or subject, subject))
        else:
            pictures.append(GivenPicture(Path(item)))
    if not pictures:
        raise InputError(f"There are no {what} in {given!r}.")
    return pictures


def given_photos(photos: Any, masks: Any) -> list[GivenPicture]:
    """The photos with their masks. A dict gives each subject's photos under the prompt that they were trained with."""
    if isinstance(photos, Mapping) and photos:
        listed = [
            photo.as_a_photo_of(prompt)
            for prompt, of_a_subject in photos.items()
            for photo in given_pictures(of_a_subject, "photos")
        ]
    else:
        listed = given_pictures(photos, "photos")
    if masks is None:
        return listed
    masks = given_pictures(masks, "masks")
    if len(masks) != len(listed):
        raise InputError(f"Give a mask for each photo: there are {len(masks)} for {len(listed)}.")
    return [replace(photo, mask=mask.source) for photo, mask in zip(listed, masks, strict=True)]


def _opened(source: Path | Image.Image) -> Image.Image:
    try:
        return open_image(str(source)) if isinstance(source, Path) else as_shown(ImageOps.exif_transpose(source))
    except UNREADABLE as error:
        raise InputError(f"{source} can't be read as an image ({error}).") from None
