"""What a run shows in MLflow: its name, description and metrics, and the view that lists the runs."""

import json
import math
import os
import re
from collections.abc import Iterator

from search.output.value_columns import deciding_values
from search.output.verdict_lines import verdict_lines
from search.output.wording import describe, places_in, status_of
from search.store.records import Record
from search.store.results import Results
from search.sweep_file.space import extremes
from search.verdict.decision import Verdict
from trainable.messages import SCORED, UNFINISHED

VIEW = "leaderboard"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
_WORST = {"quality": -1.0, "likeness": 0.0, "prompt_following": 0.0}


def is_served(uri: str) -> bool:
    """Whether it names a server, with a UI and an artifact store of its own, and not a bare database."""
    return uri.startswith(("http", "databricks", "azureml:", "arn:"))


def experiment_name(sweep: str, uri: str | None) -> str:
    """On Databricks it is a path in the workspace, whose folder must exist."""
    if not (uri or "").startswith("databricks"):
        return sweep
    return f"{os.environ.get('DIFFSWEEP_DATABRICKS_FOLDER', '/Shared').rstrip('/')}/{sweep}"


def run_name(results: Results, record: Record, role: str | None) -> str:
    """What it is comes first, since the column is narrow. `role` is its weightiest in a verdict."""
    recipe = record.recipe
    lasting_role = "baseline" if record.trial == 0 else None if record.repeat_of is None else "repeat"
    first = (role and role.partition(" ")[0]) or lasting_role or record.status
    if record.source:
        return f"{first if role else status_of(record)} {record.trial:02} {results.file_name(record.source)}"
    rank = f" r{recipe.lora_rank}" if recipe.has_rank else ""
    return f"{first} {record.trial:02} lr {recipe.learning_rate:.2g} b{recipe.batch_size}{rank}"


def params_of(results: Results, record: Record) -> dict[str, object]:
    """Only the keys that tell runs apart, since the UI prints every param above each picture."""
    if record.source:
        known = {"file": record.source.path, **record.settings}
        known |= {record.moment.unit: record.moment.number} if record.moment else {}
        return {key: value for key, value in known.items() if value != ""}  # a param can't be changed later
    return record.recipe.essentials(also=extremes(results.manifest.search_space))


def trial_note(results: Results, record: Record) -> str:
    if record.source:
        return "\n\n".join(map(_as_text, filter(None, [record.source.path, record.reason])))
    status = f"{record.status.replace('_', ' ').capitalize()} at {record.images_seen:,} images."
    if record.value is not None:
        value = f"a {record.objective.measure} of {record.objective.figure(record.value)}"
        status += f" Its best checkpoint, at {record.best_images:,}, has {value}."
    repeat = "" if record.repeat_of is None else f"It repeats trial {record.repeat_of} on another seed."
    return "\n\n".join(map(_as_text, filter(None, [status, record.reason, repeat, describe(results, record)])))


def verdict_note(results: Results, verdict: Verdict) -> str:
    lines = verdict_lines(results, verdict).by_label
    return "\n\n".join(f"**{label}:** {_as_text(line)}" for label, line in lines.items())


def curves(record: Record) -> Iterator[tuple[str, float, int]]:
    """Each point's name, value and step."""
    for point in record.curve:
        measured = point.model_dump(exclude={"images"}, exclude_none=True)
        yield from ((name, value, point.images) for name, value in measured.items())
    for each in record.evaluations:
        if each.score is not None and each.val_loss is not None:
            yield from (("val_score", each.score, each.images), ("val_loss", each.val_loss, each.images))
    for images, judgement in record.judgements.items():
        yield "val_quality", judgement.quality or 0.0, images
    if record.status == "diverged":  # a run's value is its last, and one from before the divergence may look good
        yield from ((name, math.nan, record.images_seen + 1) for name in ("train_loss", "val_score", "val_loss"))
        if record.objective.by_pictures:
            yield "val_quality", _WORST["quality"], record.images_seen + 1


def outcomes(results: Results, record: Record) -> dict[str, float | None]:
    """MLflow sorts by a metric's last value, so a trial's results are metrics of their own.

    Its plots draw a run that lacks a metric above all others. So where higher is better, a failed trial has the worst.
    """
    gain = {"gain": max(0.0, 1 - record.cost)}
    if record.status in UNFINISHED:
        return {**gain}
    checks = record.shown_judgement.model_dump(include={"copying", "motion"})
    checks["drift"] = record.final.drift if record.final else None
    pictures = record.picture_measures
    if record.status not in SCORED and results.manifest.final_round:
        if results.manifest.sample_frames > 1:
            checks["motion"] = 0.0
        pictures |= _WORST if results.objective.by_pictures else {"likeness": _WORST["likeness"]}
    return gain | {"score": record.score, "seconds": None if record.source else record.seconds} | pictures | checks


def standings(results: Results, verdict: Verdict) -> dict[int, dict[str, float | None]]:
    """Each trial's place and what the verdict measured of it. Where higher is better, a lacking value is the worst."""
    deciding, worst = _deciding_metrics(verdict), _under_every_quality(results)
    by_trial = {}
    for trial, place in places_in(results, verdict).items():
        values = {"place": place} | deciding_values(verdict, trial)
        if results.objective.by_pictures:
            values |= {name: worst for name in deciding if values[name] is None}
            if results.records[trial].status not in SCORED:
                values["quality"] = worst
        by_trial[trial] = values
    return by_trial


def _under_every_quality(results: Results) -> float:
    """A value that is lower than any trial's quality: -1, unless a user's own judge has given less."""
    judgements = (each for record in results.records.values() for each in (record.judgement, record.final) if each)
    lowest = min((judgement.quality or 0 for judgement in judgements), default=0)
    return _WORST["quality"] if lowest > _WORST["quality"] else math.floor(lowest) - 1


def _deciding_metrics(verdict: Verdict) -> list[str]:
    """The names of the verdict's own metrics that any trial has, with the one that decided first."""
    rows = [deciding_values(verdict, contender.trial) for contender in verdict.ranking]
    return [name for name in ("mean_of_seeds", "final_quality") if any(row[name] is not None for row in rows)]


def saved_view(results: Results, verdict: Verdict | None = None) -> str:
    """What the UI's share button would store: the trials without their parent, best first, with the searched keys."""
    order = "place" if verdict else "gain"
    of_the_verdict = _deciding_metrics(verdict) if verdict else []
    deciding = of_the_verdict[0] if of_the_verdict else results.objective.measure
    columns = [f"metrics.`{deciding}`"]
    columns += [f"params.`{key}`" for key in extremes(results.manifest.search_space)]
    if results.manifest.ranks_files:
        columns += ["metrics.`strength`", "params.`lora_rank`"] if results.manifest.loads_its_model else []
        columns += ["params.`file`"]
    view = {
        "orderByKey": f"metrics.`{order}`",
        "orderByAsc": verdict is not None,
        "selectedColumns": [*columns, "tags.`status`"],
    }
    return json.dumps({"searchFilter": "tags.trial LIKE '%'", **view, **_first_charts(results, deciding)})


def _first_charts(results: Results, deciding: str) -> dict[str, object]:
    """The section that the chart view opens on. MLflow adds a chart of each other metric below it."""
    measure, section = results.objective.measure, "diffsweep"
    line = {"type": "LINE", "xAxisKey": "step", "scaleType": "linear", "lineSmoothness": 0, "yAxisKey": "metric"}
    charts: list[dict[str, object]] = [
        line | {"metricKey": f"val_{measure}"},
        {"type": "BAR", "metricKey": deciding},
        {"type": "IMAGE", "imageKeys": ["samples"], "step": 0, "showRunParams": False},
    ]
    if results.manifest.ranks_files:  # which have no curves
        del charts[0]
    shared = {"metricSectionId": section, "deleted": False, "isGenerated": False, "runsCountToCompare": 10}
    return {
        "compareRunSections": [{"uuid": section, "name": "The sweep", "display": True, "isReordered": True}],
        "compareRunCharts": [shared | chart | {"uuid": f"{section}-{number}"} for number, chart in enumerate(charts)],
        "isAccordionReordered": True,
    }


def _as_text(line: str) -> str:
    """The UI reads a description as Markdown, with HTML in it. Entities keep users' text as text, and `code` stays."""
    pieces = line.split("`") if line.count("`") % 2 == 0 else [line]
    pieces[::2] = (
        re.sub(r"[\\*\[\]<>&#|~`!]|\b_|_\b", lambda found: f"&#{ord(found[0])};", each) for each in pieces[::2]
    )
    return "`".join(pieces).strip()
