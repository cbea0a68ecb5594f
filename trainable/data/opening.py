"""Opening the files of one entry, and making examples of them: one for a photo, and one for each piece of a clip."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from trainable.config import DataSettings
from trainable.data.clip_reading import ClipTally, ClipTooShortError, is_a_clip, open_clip
from trainable.data.clips import ClipLimitError
from trainable.data.example import Example, LaterSource, content_digest
from trainable.data.flaws import Glance, glance_at
from trainable.data.folder import Entry
from trainable.data.images import UNREADABLE, Size, bucket, read_bytes, thumbnail_of
from trainable.data.masks import have_one_shape
from trainable.registry.families import Family


class ImageNeeds(Protocol):
    """What a model asks of its data."""

    @property
    def family(self) -> Family: ...

    @property
    def native_resolution(self) -> int: ...

    @property
    def size_multiple(self) -> int: ...

    @property
    def frames_a_second(self) -> int:
        """It is 0 for a model that makes no video."""


class MaskUses(NamedTuple):
    """What a sweep wants the data's masks for."""

    for_the_loss: bool = False
    for_the_judge: bool = False


class UnusableFileError(Exception):
    """A file can't be trained on. The message names it, and says what to do."""


class EntryOpener:
    """Makes examples, with no captions yet, and keeps what it saw of each photo. Several threads may use it at once."""

    def __init__(self, settings: DataSettings, model: ImageNeeds, mask_uses: MaskUses) -> None:
        self.settings = settings
        self.model = model
        self.mask_uses = mask_uses
        self.resolution = settings.resolution or model.native_resolution
        self.thumbnails: dict[str, np.ndarray] = {}  # by `Example.pixels`
        self.glances: dict[str, Glance] = {}  # by path

    def examples_of(self, entry: Entry, tally: ClipTally) -> list[Example]:
        """Opens an entry, and counts it in the tally if it is a clip. Raises UnusableFileError."""
        if self.model.frames_a_second and is_a_clip(entry.path):
            return self._pieces_of_a_clip(entry, tally)
        return [self._photo(entry)]

    def _pieces_of_a_clip(self, entry: Entry, tally: ClipTally) -> list[Example]:
        try:
            clip = open_clip(entry.path, tally.rate)
            pieces = clip.pieces(tally.length)
        except ClipTooShortError as error:
            raise UnusableFileError(str(error)) from None
        except ClipLimitError as error:
            raise UnusableFileError(f"{entry.path} {error}") from None
        except (ValueError, OSError) as error:
            remedy = "Remove it, or save it again as MP4."
            raise UnusableFileError(f"{entry.path} can't be read as a clip ({error}). {remedy}") from None
        tally.add(clip, len(pieces))

        # The pieces share their `pixels`, so that they are held out together.
        content = pixels = content_digest([clip.content])
        first_frame = clip.timeline.first_frame
        self._keep_thumbnail(pixels, thumbnail_of(first_frame))
        whole = self._example(entry, content, pixels, first_frame.size)
        return [replace(whole, frame_numbers=piece, rate=tally.rate) for piece in pieces]

    def _photo(self, entry: Entry) -> Example:
        files = [self._read_image(path) for path in (entry.path, *entry.sources)]
        contents = [content for content, _ in files]
        glances = [glance for _, glance in files]
        photo, source_glances = glances[0], glances[1:]

        pixels = content_digest(glance.pixels for glance in glances)
        self._keep_thumbnail(pixels, photo.thumbnail)
        example = self._example(entry, content_digest(contents), pixels, photo.size)
        if not entry.sources:
            self.glances[example.path] = photo
            return example

        # Pairs may well share a target, so two are duplicates only if all their images are the same.
        self.glances[example.path] = photo._replace(pixels=pixels.encode(), thumbnail=None)
        later_sources = tuple(
            LaterSource(str(path), bucket(*glance.size, self.resolution, self.model.size_multiple))
            for path, glance in zip(entry.sources[1:], source_glances[1:], strict=True)
        )
        return replace(
            example,
            source=str(entry.sources[0]),
            source_content=content_digest(contents[1:]),
            later_sources=later_sources,
        )

    def _example(self, entry: Entry, content: str, pixels: str, original_size: Size) -> Example:
        """The fields that photos and clips have in common."""
        size = self._training_size(original_size)
        mask = self._mask(entry.mask, original_size, size) if entry.mask else None
        return Example(
            path=str(entry.path),
            content=content,
            caption="",
            size=size,
            repeats=entry.repeats,
            pixels=pixels,
            mask=mask if self.mask_uses.for_the_loss else None,
            subject_mask=mask,
            smaller_sizes=tuple(self._training_size(original_size, side) for side in self.settings.lower_resolutions),
        )

    def _mask(self, path: Path, pictures_size: Size, training_size: Size) -> Example:
        mask = replace(self._photo(Entry(path)), size=training_size)
        fitted = mask.picture()
        height, width = fitted.original_size
        pictures_width, pictures_height = pictures_size
        if not have_one_shape(width / height, pictures_width / pictures_height):
            sizes = f"is {width} × {height}, and its picture {pictures_width} × {pictures_height}"
            raise UnusableFileError(f"{path} {sizes}. Give it the same shape.")
        is_all_black = fitted.image.convert("L").getbbox() is None
        if is_all_black:
            remedy = "Paint what should be learned white."
            raise UnusableFileError(f"{path} is black wherever its picture is trained on. {remedy}")
        return mask

    def _read_image(self, path: Path) -> tuple[bytes, Glance]:
        try:
            content = read_bytes(str(path))
            return content, glance_at(str(path), content, self._training_size)
        except UNREADABLE as error:
            remedy = "Remove it, or save it again as PNG or JPEG."
            raise UnusableFileError(f"{path} can't be read as an image ({error}). {remedy}") from None

    def _training_size(self, original_size: Size, resolution: int | None = None) -> Size:
        side = resolution or self.resolution
        if self.settings.aspect_buckets:
            return bucket(*original_size, side, self.model.size_multiple)
        return side, side

    def _keep_thumbnail(self, pixels: str, thumbnail: np.ndarray | None) -> None:
        if thumbnail is not None:
            self.thumbnails[pixels] = thumbnail
