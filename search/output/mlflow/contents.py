"""What a run shows in MLflow: its name, colour, description and metrics."""

import math
import re
from collections.abc import Iterator

from search.output.value_columns import deciding_values
from search.output.verdict_lines import verdict_lines
from search.output.wording import describe, places_in, status_of
from search.planning.checkpoint_source import WORKER
from search.store.records import Record
from search.store.results import Results
from search.sweep_file.space import extremes
from search.verdict.decision import Verdict
from trainable.messages import SCORED, UNFINISHED
from trainable.phrases import without_what_they_share

# MLflow plots a missing value just above all others, so a failed trial is given one that can't pass for a good one.
_WORST = {"quality": -1.0, "likeness": 0.0, "prompt_following": 0.0}
_WORST_SCORE = 2.0
_LONGEST_NAME = 14  # of a file's, in a run's name
_ROLE_COLOURS = {"winner": "#0b9a5b", "leader": "#0b9a5b", "baseline": "#1b2330"}
_OTHER_COLOURS = ("#2563c9", "#e8850c", "#9b4dca", "#d6336c", "#8a5a2b", "#5bb8e8", "#d4b106", "#8b94a3")  # no green


def is_served(uri: str) -> bool:
    """Whether it names a server, with a UI and an artifact store of its own, and not a bare database."""
    return uri.startswith(("http", "databricks", "azureml:", "arn:"))


def run_name(results: Results, record: Record, role: str | None) -> str:
    """A run's name, which starts with its weightiest role in a verdict or its status, since the column is narrow."""
    recipe = record.recipe
    lasting_role = "baseline" if record.trial == 0 else None if record.repeat_of is None else "repeat"
    first = (role and role.partition(" ")[0]) or lasting_role or record.status
    if record.source:
        return f"{first if role else status_of(record)} {record.trial:02} {_end_of_its_name(results, record)}"
    rank = f" r{recipe.lora_rank}" if recipe.has_rank else ""
    return f"{first} {record.trial:02} lr {recipe.learning_rate:.2g} b{recipe.batch_size}{rank}"


def _end_of_its_name(results: Results, record: Record) -> str:
    """The part of a ranked file's name that tells it from the others, which is mostly its number."""
    sources = {trial: each.source for trial, each in results.records.items() if each.source}
    names = [name.removesuffix(".safetensors") for name in results.file_names(list(sources.values()))]
    own_parts = dict(zip(sources, without_what_they_share(names), strict=True))
    own_part = own_parts[record.trial]
    return own_part if len(own_part) <= _LONGEST_NAME else f"…{own_part[-_LONGEST_NAME:]}"


def run_colour(record: Record, role: str | None) -> str:
    """The colour of a run's curves. MLflow would draw one by lot, and might give a rival the winner's."""
    if role not in _ROLE_COLOURS and record.trial == 0:
        role = "baseline"
    return _ROLE_COLOURS.get(role or "") or _OTHER_COLOURS[record.trial % len(_OTHER_COLOURS)]


def params_of(results: Results, record: Record) -> dict[str, object]:
    """A run's params: only the keys that tell runs apart, since the UI prints them all above each picture."""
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
    """A trial's results, as metrics apart from its curves, since MLflow sorts by a metric's last value."""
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
    seconds = None if record.source else record.seconds
    return gain | {"score": _score_to_plot(results, record), "seconds": seconds} | pictures | checks


def standings(results: Results, verdict: Verdict) -> dict[int, dict[str, float | None]]:
    """Each trial's place and what the verdict measured of it. Where higher is better, a lacking value is the worst."""
    deciding, worst = deciding_metrics(verdict), _under_every_quality(results)
    by_trial = {}
    for trial, place in places_in(results, verdict).items():
        values = {"place": place} | deciding_values(verdict, trial)
        if results.objective.by_pictures:
            values |= {name: worst for name in deciding if values[name] is None}
            if results.records[trial].status not in SCORED:
                values["quality"] = worst
        if results.records[trial].status not in SCORED:
            values["score"] = _score_to_plot(results, results.records[trial])
        by_trial[trial] = values
    return by_trial


def _under_every_quality(results: Results) -> float:
    """A value that is lower than any trial's quality: -1, unless a user's own judge has given less."""
    judgements = (each for record in results.records.values() for each in (record.judgement, record.final) if each)
    lowest = min((judgement.quality or 0 for judgement in judgements), default=0)
    return _WORST["quality"] if lowest > _WORST["quality"] else math.floor(lowest) - 1


def _score_to_plot(results: Results, record: Record) -> float | None:
    """A trial's score. One that diverged or failed gets 2, or more if another trial has as much."""
    if record.status in SCORED or results.manifest.checkpoint_source != WORKER:
        return record.score
    highest = max((other.score or 0 for other in results.records.values()), default=0)
    return _WORST_SCORE if highest < _WORST_SCORE else math.floor(highest) + 2.0


def deciding_metrics(verdict: Verdict) -> list[str]:
    """The names of the verdict's own metrics that any trial has, with the one that decided first."""
    rows = [deciding_values(verdict, contender.trial) for contender in verdict.ranking]
    return [name for name in ("mean_of_seeds", "final_quality") if any(row[name] is not None for row in rows)]


def _as_text(line: str) -> str:
    """The UI reads a description as Markdown, with HTML in it. Entities keep users' text as text, and `code` stays."""
    pieces = line.split("`") if line.count("`") % 2 == 0 else [line]
    pieces[::2] = (
        re.sub(r"[\\*\[\]<>&#|~`!]|\b_|_\b", lambda found: f"&#{ord(found[0])};", each) for each in pieces[::2]
    )
    return "`".join(pieces).strip()
