"""Filling in the pages: each is one file, with no script and nothing to fetch."""

from collections import Counter
from dataclasses import replace
from itertools import count
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from search.output.comparison import Comparison
from search.output.ending import still_to_come
from search.output.findings import details, next_step, offer_of_a_vote
from search.output.report.breakdown_table import breakdown_table
from search.output.report.photo_sheet import stored_sheet
from search.output.report.samples import (
    columns_for,
    data_uri,
    embedded,
    first_looks,
    meanings,
    sample_row,
    sample_rows,
    starting_pictures,
    ties_without_samples,
)
from search.output.report.savings import savings
from search.output.report.usage import usage
from search.output.value_columns import ValueColumns
from search.output.verdict_lines import verdict_lines
from search.output.wording import KeyColumns, in_order, roles, status_of
from search.store.files import COMPARISON, REPORT
from search.store.results import Results
from search.sweep_file.space import shown
from search.verdict.decision import Verdict
from trainable.formats.files import write_text
from trainable.messages import MOST_PHOTOS_SHOWN
from trainable.phrases import excerpt, listed


def write_report(results: Results, verdict: Verdict, running: bool) -> Path:
    """Writes the sweep's report.html, and returns its path."""
    results = replace(results, is_seen_from_its_folder=True)
    records, winner = in_order(results, verdict), verdict.winner and verdict.winner.first
    is_final = not still_to_come(results, verdict)
    samples, columns = sample_rows(results, verdict, is_final), columns_for([results])
    step, vote = next_step(results, verdict), offer_of_a_vote(results, verdict)
    template, own = _page_for(results, verdict, columns)
    page = page_of(
        template,
        **own,
        title=results.manifest.name,
        manifest=results.manifest,
        state=_state(results, running, is_final),
        counts=Counter(map(status_of, records)),
        lines=verdict_lines(results, verdict),
        next_steps=[step, vote] if vote and vote != step else [step],
        details=[finding for finding in details(results, verdict) if finding != vote],
        winner=winner,
        usage=usage(results, winner) if winner and is_final else None,
        baseline=results.records.get(0),
        roles=roles(results, verdict, is_final),
        varied=KeyColumns.of(results),
        records=records,
        values=ValueColumns(results, verdict),
        objective=results.objective,
        photos=embedded(results.photos()[:columns]),
        starts=starting_pictures(results),
        sheet=stored_sheet(results),
        columns=columns,
        samples=samples,
        breakdown=breakdown_table(results, verdict, is_final),
        without_samples=ties_without_samples(results, verdict),
        meanings=meanings(results, samples),
    )
    results.store.write(REPORT, page)
    return results.store.path(REPORT)


def write_comparison(comparison: Comparison, output: Path | None) -> Path:
    """Writes the page for `compare`, to this file or else into the first sweep's folder, and returns its path."""
    samples = [
        sample_row(results, verdict, results.manifest.name, verdict.winner.first)
        for results, verdict in comparison.sweeps
        if verdict.winner
    ]
    sweeps = [results for results, _ in comparison.sweeps]
    page = page_of(
        "comparison.html",
        title=listed(comparison.names),
        comparison=comparison,
        samples=samples,
        columns=columns_for(sweeps),
    )
    if output is None:
        sweeps[0].store.write(COMPARISON, page)
        return sweeps[0].store.path(COMPARISON)
    write_text(output, page)
    return output


def page_of(template: str, **values: object) -> str:
    """The text of one of the pages in this folder, filled in."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shown"] = shown
    environment.filters["excerpt"] = excerpt
    environment.globals |= {"status_of": status_of, "new_id": count().__next__, "MOST_PHOTOS_SHOWN": MOST_PHOTOS_SHOWN}
    return environment.get_template(template).render(values)


def _page_for(results: Results, verdict: Verdict, columns: int) -> tuple[str, dict[str, object]]:
    """The template for this kind of results, and the values that it alone takes."""
    if not results.manifest.ranks_files:
        return "sweep.html", {"charts": _charts(results, verdict), "savings": savings(results)}
    looks = first_looks(results, verdict, columns)
    if verdict.course is None:
        return "ranking.html", {"first_looks": looks}
    from search.output.report.charts import course_of_a_run  # matplotlib is slow to import

    chart = course_of_a_run(verdict.course, verdict.winner.first if verdict.winner else None)
    return "run.html", {"first_looks": looks, "chart": data_uri("image/svg+xml", chart)}


def _state(results: Results, is_running: bool, is_final: bool) -> str:
    if watched := results.manifest.watched:
        return f"the run {watched.name}{', which has ended' if watched.has_ended else ', so far'}"
    return "running" if is_running else "finished" if is_final else "stopped before its end"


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
    return {name: data_uri("image/svg+xml", svg) for name, svg in drawn.items() if svg}
