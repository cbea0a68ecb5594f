"""`diffsweep check --photos`: the judge's look at the photos, with no diffusion model."""

from collections.abc import Callable
from pathlib import Path

import torch

from search.output.report.page import page_of
from search.output.report.photo_sheet import SheetEntry, in_order
from search.output.report.samples import embedded_thumbnail
from search.planning.criteria import finder_downloads, subject_finder_for
from search.planning.plan import Plan
from search.runner.fetching import fetch_models, now_and_then
from search.store.bucket_store import store_at
from trainable.data.media import still_of
from trainable.data.own_output import PHOTO_SHEET
from trainable.evaluation.photo_review import review_photos


def check_photos(plan: Plan, say: Callable[[str], None]) -> tuple[list[str], Path]:
    """Writes the sheet of a plan's photos. Returns the judge's own warnings, and the sheet's path."""
    finder = subject_finder_for(plan.file, plan.model)
    fetch_models(finder_downloads(finder), now_and_then(say))
    device = torch.device("cuda" if torch.cuda.is_available() and plan.file.resources.gpus_per_worker != 0 else "cpu")
    review = review_photos(plan.dataset, finder, device, heartbeat=lambda: None)
    sheet = in_order(
        SheetEntry(note, [embedded_thumbnail(picture) for picture in (still_of(medium), subject) if picture])
        for note, medium, subject in review.shown()
    )
    page = page_of(
        "photos.html",
        title=f"The photos of {plan.file.header.name}",
        warnings=[*review.warnings, *plan.dataset.warnings],
        sheet=sheet,
        columns=2,
    )
    store = store_at(plan.folder)
    store.write(PHOTO_SHEET, page)
    return review.warnings, store.path(PHOTO_SHEET)
