"""Every photo of the data on a page, with what was taken as its subject and any doubt about it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from search.output.report.samples import EmbeddedPicture, embedded_thumbnail
from search.store.results import Results
from trainable.data.images import open_image
from trainable.messages import PhotoNote


class SheetEntry(NamedTuple):
    """One photo on the sheet."""

    note: PhotoNote
    pictures: list[EmbeddedPicture]  # the photo, and its subject if one was looked for


def without_the_photos(report: str) -> str:
    """A report's text without the parts that show the user's own photos, for a place where others can read it."""
    return re.sub(r"<!-- photos -->.*?<!-- /photos -->", "", report, flags=re.DOTALL)


def in_order(entries: Iterable[SheetEntry]) -> list[SheetEntry]:
    """Those in doubt first, and otherwise by name."""
    return sorted(entries, key=lambda entry: (not entry.note.doubts, entry.note.name))


def stored_sheet(results: Results) -> list[SheetEntry]:
    """The sheet of a sweep's photos, once those have been stored with the base model's samples."""
    base, photos, subjects = results.manifest.base_judgement, results.photos(), results.subjects_found()
    if base is None or len(base.photos) != len(photos):  # so that no name stands under another photo
        return []
    columns = [photos, subjects] if len(subjects) == len(photos) else [photos]
    return in_order(
        SheetEntry(note, [embedded_thumbnail(open_image(str(path))) for path in paths])
        for note, *paths in zip(base.photos, *columns, strict=True)
    )
