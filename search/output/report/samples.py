"""The pictures of a page: a row for each adapter, with its measures, and what those mean."""

import base64
import io
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from search.output.wording import of_the_base_model, roles
from search.store.records import Record
from search.store.results import Results
from search.verdict.contender import cost_of
from search.verdict.decision import Verdict
from search.verdict.rounds import with_its_samples
from trainable.data.media import TINY_SIDE, Medium, save_as_webp, still_of, thumbnail
from trainable.messages import Judgement
from trainable.phrases import counted

_COLUMNS, _USUAL_COLUMNS = (3, 4, 5), 4  # more would be too small to compare on a phone
_MOST_FIRST_LOOKS = 30


class EmbeddedPicture(NamedTuple):
    """A picture at its full size, inside the page."""

    uri: str
    is_tiny: bool  # so that its pixels should stay sharp


class SampleRow(NamedTuple):
    """One adapter's samples, or the base model's."""

    label: str
    measures: dict[str, str]
    prompts: list[str]
    pictures: list[EmbeddedPicture]


def sample_rows(results: Results, verdict: Verdict, is_final: bool) -> list[SampleRow]:
    """The base model, the baseline, the winner, and then each rival that has pictures."""
    labels = roles(results, verdict, is_final)
    contenders = (verdict.baseline, *verdict.finalists, verdict.overruled, *verdict.others)
    shown = [contender.first for contender in contenders if contender]
    shown += [with_its_samples(results, tie.first) for tie in verdict.undecided]
    entries = {(record.trial, record.candidate.key): record for record in shown if record.final}
    rows = []
    for record in entries.values():
        is_as_exported = record.candidate.key == verdict.as_exported(record).candidate.key
        its_roles = labels[record.trial] if is_as_exported else ["the judge's choice of its weights"]
        rows.append(sample_row(results, verdict, _label(results, record, its_roles), record))
    watched = results.manifest.watched
    base = "The first checkpoint" if watched and watched.advice_for_the_base else "Base model"
    return [sample_row(results, verdict, base, None), *rows] if results.manifest.base_judgement else rows


def starting_pictures(results: Results) -> list[EmbeddedPicture]:
    """What each sample was drawn from, if the model starts from a picture: all of them, or none."""
    paths = [results.starting_picture(number) for number in range(len(results.manifest.sample_prompts))]
    return embedded(filter(None, paths)) if all(paths) else []


def ties_without_samples(results: Results, verdict: Verdict) -> list[int]:
    """The trials that are undecided against the winner, and have no row."""
    return [tie.trial for tie in verdict.undecided if not with_its_samples(results, tie.first).final]


def first_looks(results: Results, verdict: Verdict, columns: int) -> list[SampleRow]:
    """The first set of pictures of a ranking's best files, in the order in which the files were given."""
    ranked = list(verdict.course.smoothed) if verdict.course else [contender.trial for contender in verdict.ranking]
    best = sorted(ranked[:_MOST_FIRST_LOOKS])
    rows = []
    for record in (results.records[trial] for trial in best):
        measures = {"quality": results.objective.figure(record.value)}
        pictures = embedded(results.samples(record, record.judgement)[:columns])
        rows.append(SampleRow(_label(results, record, []), measures, results.manifest.sample_prompts, pictures))
    return rows


def _label(results: Results, record: Record, roles: list[str]) -> str:
    name = results.file_name(record.source).removesuffix(".safetensors") if record.source else f"Trial {record.trial}"
    return ", ".join([name, *roles])


def sample_row(results: Results, verdict: Verdict, label: str, record: Record | None) -> SampleRow:
    """A trial's row, or with no record the base model's."""
    found = (record.final if record else results.manifest.base_judgement) or Judgement()
    measures = _standing(results, verdict, record, found) | _written({"drift": found.drift})
    if found.strength != 1:
        measures["strength"] = f"{found.strength:g}"
    return SampleRow(label, measures, list(results.manifest.sample_prompts), embedded(results.samples(record)))


def _standing(results: Results, verdict: Verdict, record: Record | None, found: Judgement) -> dict[str, str]:
    """A row's value and the measures of its pictures, as far as those can be set beside the other rows'."""
    objective = results.objective
    of_the_pictures = _written(
        {
            "likeness": found.likeness,
            "prompt following": found.prompt_following,
            "motion": found.motion,
            "copying": found.copying,
        }
    )
    if not objective.by_pictures:
        return {"score": objective.figure(cost_of(record) if record else 1.0)} | of_the_pictures
    if record is None:
        return {"final quality": of_the_base_model(results)}
    if not found.qualities:
        return of_the_pictures
    if len(found.qualities) != verdict.final_pictures:
        return {"out after": counted(len(found.qualities), "picture")}
    quality = verdict.final_quality(record.trial) if verdict.course else found.quality
    return {"final quality": objective.figure(quality)} | of_the_pictures


def _written(measures: dict[str, float | None]) -> dict[str, str]:
    return {name: f"{value:z.3f}" for name, value in measures.items() if value is not None}


def columns_for(sweeps: list[Results]) -> int:
    """How many pictures go side by side: one for each prompt, where that is a good number."""
    prompts = max((results.manifest.sample_prompts for results in sweeps), key=len)
    distinct = len(set(prompts))
    return max(1, min(len(prompts), distinct if distinct in _COLUMNS else _USUAL_COLUMNS))


def meanings(results: Results, rows: list[SampleRow]) -> dict[str, str]:
    """What each measure on the page means."""
    quality = "How good its pictures are"
    if results.objective.by_our_judge:
        quality = "The judge's estimate of the chance that you would accept a picture"
    where = "in the final round" if results.manifest.loads_its_model else "by the trainer's own samples"
    where += ", evened out with its neighbours'" if results.manifest.watched else ""
    scored_on = "training" if results.manifest.settings["data"]["validation"] == 0 else "held-out"
    explained = {
        "final quality": f"{quality}, {where}. It decides the winner, and higher is better.",
        "score": f"The loss on {scored_on} images, divided by the base model's under the same noise. Lower is better.",
        "likeness": "How like your photos its pictures are. Higher is better.",
        "prompt following": "How surely those pictures show what their prompts ask for, up to 1.",
        "motion": "How far things go the same ways at the same moments as in your clips: from 0, if frozen, to 1.",
        "copying": "How near its least original picture is to one of your photos: 0 is an original, and 1 a copy.",
        "drift": "The share that it adds to the model's error on unrelated pictures. 0 is no change.",
        "strength": "The multiple of its trained effect at which it drew best. Exports have that folded in.",
    }
    used = {results.objective.measure, *(name for row in rows for name in row.measures)}
    if results.manifest.ranks_files and results.manifest.loads_its_model:
        used.add("strength")  # which is a column of the leaderboard
    return {name: text for name, text in explained.items() if name in used}


def embedded(paths: Iterable[Path]) -> list[EmbeddedPicture]:
    """These pictures, compressed for a page. A clip plays as it is."""
    pictures = []
    for path in paths:
        with Image.open(path) as image:
            if image.format == "WEBP":
                pictures.append(EmbeddedPicture(data_uri("image/webp", path.read_bytes()), image.width <= TINY_SIDE))
            else:
                pictures.append(embedded_medium(image))
    return pictures


def embedded_medium(medium: Medium) -> EmbeddedPicture:
    """A picture or a clip that is in memory, compressed for a page."""
    content, is_tiny = io.BytesIO(), still_of(medium).width <= TINY_SIDE
    save_as_webp(medium, content)
    return EmbeddedPicture(data_uri("image/webp", content.getvalue()), is_tiny)


def embedded_thumbnail(image: Image.Image) -> EmbeddedPicture:
    """A picture for a page that has hundreds."""
    return embedded_medium(thumbnail(image))


def data_uri(kind: str, content: bytes) -> str:
    """An address that holds the content itself."""
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
