"""Filling in the pages: each is one file, with no script and nothing to fetch."""

import base64
import io
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from PIL import Image

from search.config.space import shown
from search.output.comparison import Comparison
from search.output.findings import findings, headline, still_to_come
from search.output.report.savings import savings
from search.output.report.usage import usage
from search.output.wording import KeyColumns, figure, in_order, roles, standing, value_note
from search.store.files import COMPARISON, REPORT
from search.store.records import Record
from search.store.results import Results
from search.strategy.importance import importance
from search.strategy.verdict import Verdict
from trainable.formats.files import write_text
from trainable.messages import Judgement
from trainable.phrases import listed

_THUMBNAIL = 320


def write_report(results: Results, verdict: Verdict, running: bool) -> Path:
    """Writes the sweep's report.html, and returns its path."""
    records, winner = in_order(results, verdict), verdict.winner and verdict.winner.first
    is_final = not still_to_come(results, verdict)
    page = _template("page.html").render(
        title=results.manifest.name,
        manifest=results.manifest,
        state="running" if running else "finished" if is_final else "stopped before its end",
        counts=Counter(record.status for record in records),
        headline=headline(results, verdict),
        findings=findings(results, verdict),
        winner=winner,
        usage=usage(results, winner) if winner and is_final else [],
        baseline=results.records.get(0),
        roles=roles(results, verdict, is_final),
        varied=KeyColumns.of(results),
        records=records,
        measure=results.measure,
        by_pictures=results.by_pictures,
        photos=_thumbnails(results.photos()),
        subjects=_thumbnails(results.subjects_found()),
        prompt_judge=results.assumptions.of_prompts,
        value_note=value_note(results),
        has_a_scale=results.search.objective == "pictures" and not results.has_an_earlier_judge,
        scored_on="training" if results.manifest.settings["data"]["validation"] == 0 else "held-out",
        columns=_columns([results]),
        rows_above=2 if verdict.winner is verdict.baseline else 3,
        samples=_sample_rows(results, verdict, is_final),
        charts=_charts(results, verdict),
        importance=importance(results),
        savings=savings(results),
    )
    results.store.write(REPORT, page)
    return results.store.path(REPORT)


def write_comparison(comparison: Comparison, output: Path | None) -> Path:
    """Writes the page for `compare`, to this file or else into the first sweep's folder, and returns its path."""
    samples = [
        _sample_row(results, results.manifest.name, verdict.winner.first)
        for results, verdict in comparison.sweeps
        if verdict.winner
    ]
    sweeps = [results for results, _ in comparison.sweeps]
    page = _template("comparison.html").render(
        title=listed(comparison.names), comparison=comparison, samples=samples, columns=_columns(sweeps)
    )
    if output is None:
        sweeps[0].store.write(COMPARISON, page)
        return sweeps[0].store.path(COMPARISON)
    write_text(output, page)
    return output


def _template(name: str) -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shown"] = shown
    return environment.get_template(name, globals={"figure": figure, "standing": standing})


def _columns(sweeps: list[Results]) -> int:
    return min(max(1, *(len(each.manifest.sample_prompts) for each in sweeps)), 8)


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


def _sample_rows(results: Results, verdict: Verdict, is_final: bool) -> list[dict[str, Any]]:
    """The base model, the baseline, the winner, and the other finalists."""
    labels = roles(results, verdict, is_final)
    shown = [contender.first for contender in (verdict.baseline, *verdict.finalists) if contender]
    trials = {record.trial: record for record in shown if record.final}
    rows = [_sample_row(results, ", ".join([f"Trial {n}", *labels[n]]), record) for n, record in trials.items()]
    return [_sample_row(results, "Base model", None), *rows] if results.manifest.base_judgement else rows


def _sample_row(results: Results, label: str, record: Record | None) -> dict[str, Any]:
    found = (record.judgement if record else results.manifest.base_judgement) or Judgement()
    measures = {
        "quality": found.quality,
        "score": record.score if record else 1.0,
        "likeness": found.likeness,
        "prompt following": found.prompt_following,
        "copying": found.copying,
        "drift": found.drift,
        "strength": None if found.strength == 1 else found.strength,
    }
    return {
        "label": label,
        "measures": {name: figure(value, name) for name, value in measures.items() if value is not None},
        "prompts": results.manifest.sample_prompts,
        "pictures": _thumbnails(results.samples(record)),
    }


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
