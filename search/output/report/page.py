"""Filling in the page: one file, with no script and nothing to fetch."""

import base64
import io
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from search.config.space import shown
from search.output.findings import findings, headline
from search.output.report import analysis
from search.store.files import BASE, REPORT
from search.store.records import Results
from search.strategy.verdict import Contender, Verdict
from trainable.messages import PHOTOS_FOLDER, Inspection

_THUMBNAIL = 320


def write_report(results: Results, verdict: Verdict, running: bool) -> Path:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shown"] = shown
    records = results.by_standing
    page = environment.get_template("page.html").render(
        manifest=results.manifest,
        state="running" if running else "finished" if results.is_over else "stopped before its end",
        counts=Counter(record.status for record in records),
        headline=headline(results, verdict),
        findings=findings(results, verdict),
        winner=verdict.winner and verdict.winner.first,
        baseline=results.records.get(0),
        tied={each.first.trial for each in verdict.ties},
        vetoes=verdict.vetoes,
        keys=results.varied_keys or ["learning_rate", "batch_size"],
        records=records,
        intervals={record.trial: Contender(record).interval for record in records if record.score is not None},
        by_pictures=results.by_pictures,
        photos=_thumbnails(map(results.store.path, results.store.find(f"{BASE}/{PHOTOS_FOLDER}/*.png"))),
        columns=min(max(1, len(results.manifest.sample_prompts)), 8),
        rows_above=2 if verdict.winner is verdict.baseline else 3,
        samples=_sample_rows(results, verdict),
        charts=_charts(results, verdict),
        importance=analysis.importance(results),
        savings=analysis.savings(results),
    )
    results.store.write(REPORT, page)
    return results.store.path(REPORT)


def _charts(results: Results, verdict: Verdict) -> dict[str, str]:
    from search.output.report import charts  # matplotlib is slow to import

    records, winner = list(results.records.values()), verdict.winner.first if verdict.winner else None
    drawn = {
        "curves": charts.score_curves(records, winner),
        "seconds": charts.score_against_seconds(records, winner),
        "batch": charts.stability_map(records, winner, "batch_size", "batch size"),
        "rank": charts.stability_map(records, winner, "lora_rank", "LoRA rank")
        if any(record.recipe.has_rank for record in records)
        else None,
    }
    return {name: _data_uri("image/svg+xml", svg) for name, svg in drawn.items() if svg}


def _sample_rows(results: Results, verdict: Verdict) -> list[dict[str, Any]]:
    """The base model, the baseline, the winner, and the other finalists."""
    rows = [("Base model", BASE, results.manifest.base_inspection, 1.0)]
    for each in filter(None, [verdict.baseline, *(each for each in verdict.finalists if each is not verdict.baseline)]):
        roles = ["winner"] * (each is verdict.winner) + ["baseline"] * (each is verdict.baseline)
        label = ", ".join([f"Trial {each.first.trial}", *roles])
        rows.append((label, each.first.folder, each.first.inspection, each.score))
    return [
        {"label": label, "measures": _measures(found, score), "pictures": _thumbnails(results.samples(folder))}
        for label, folder, found, score in rows
        if found and (results.samples(folder) or found.drift is not None)
    ]


def _measures(found: Inspection, score: float) -> dict[str, float]:
    quality = found.quality
    measures = {
        "quality": quality and quality.mean,
        "score": score,
        "likeness": found.likeness,
        "prompt following": quality and quality.prompt_following,
        "copying": found.copying,
        "drift": found.drift,
        "strength": None if found.strength == 1 else found.strength,
    }
    return {name: value for name, value in measures.items() if isinstance(value, float)}


def _thumbnails(paths: Iterable[Path]) -> list[dict[str, Any]]:
    return list(map(_thumbnail, paths))


def _thumbnail(path: Path) -> dict[str, Any]:
    content = io.BytesIO()
    with Image.open(path) as image:
        tiny = image.width <= 64
        image.thumbnail((_THUMBNAIL, _THUMBNAIL))
        image.save(content, "WEBP", lossless=tiny, quality=85)
    return {"uri": _data_uri("image/webp", content.getvalue()), "tiny": tiny}


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
