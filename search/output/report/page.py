"""Filling in the page: one file, with no script and nothing to fetch."""

import base64
import io
from collections import Counter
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
    rows: list[dict[str, Any]] = [
        {
            "label": "Base model",
            "score": 1.0,
            "folder": BASE,
            "checks": results.manifest.base_inspection,
        }
    ]
    for each in filter(None, [verdict.baseline, *(each for each in verdict.finalists if each is not verdict.baseline)]):
        roles = ["winner"] * (each is verdict.winner) + ["baseline"] * (each is verdict.baseline)
        label = ", ".join([f"Trial {each.first.trial}", *roles])
        rows.append(
            {
                "label": label,
                "score": each.score,
                "folder": each.first.folder,
                "checks": each.first.inspection,
            }
        )
    for row in rows:
        row["pictures"] = [_thumbnail(path) for path in results.samples(row["folder"])]
    return [row for row in rows if row["checks"] and (row["pictures"] or row["checks"].drift is not None)]


def _thumbnail(path: Path) -> dict[str, Any]:
    content = io.BytesIO()
    with Image.open(path) as image:
        tiny = image.width <= 64
        image.thumbnail((_THUMBNAIL, _THUMBNAIL))
        image.save(content, "WEBP", lossless=tiny, quality=85)
    return {"uri": _data_uri("image/webp", content.getvalue()), "tiny": tiny}


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
