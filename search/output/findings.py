"""The verdict in words: who won, how surely, and what to try next."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from search.config.pictures import FEWEST_TO_TELL
from search.config.space import Range, extremes, key_of, locate, shown
from search.store.files import BEST_RECIPE
from search.store.locations import short
from search.store.records import Record, Results
from search.strategy.verdict import Contender, Verdict
from trainable.messages import UNFINISHED

_EDGE = 0.1  # of a range's width
_COPY = 0.95  # a DINOv2 cosine that near-duplicates reach


@dataclass(frozen=True)
class Finding:
    text: str
    action: str = ""  # an edit or a command to try


def describe(results: Results, record: Record) -> str:
    keys = results.varied_keys or ["learning_rate", "batch_size"]
    return ", ".join(f"{key} {shown(getattr(record.recipe, key))}" for key in keys)


def with_interval(contender: Contender) -> str:
    low, high = contender.interval
    digits = _digits(contender)
    seeds = f", mean of {len(contender.runs)} seeds" if len(contender.runs) > 1 else ""
    measure = "quality" if contender.first.quality else "score"
    if contender.first.quality and len(contender.first.quality.pictures) < FEWEST_TO_TELL:
        return f"a quality of {contender.value:.{digits}f} (from too few pictures for an interval{seeds})"
    return f"a {measure} of {contender.value:.{digits}f} (95% interval {low:.{digits}f} to {high:.{digits}f}{seeds})"


def headline(results: Results, verdict: Verdict) -> str:
    winner, baseline, records = verdict.winner, verdict.baseline, list(results.records.values())
    over = results.is_over
    if winner is None:
        counts = ", ".join(
            f"{count} {status}" for status, count in Counter(record.status for record in records).items()
        )
        return f"No trial {'gave a usable result' if over else 'has a result yet'}" + (
            f": {counts}." if counts else "."
        )
    if results.manifest.planned_trials == 1 and len(records) == 1:
        base = f"{winner.first.base_quality:.3f} and higher" if winner.first.quality else "1.0 and lower"
        return f"The recipe has {with_interval(winner)}, where the base model is {base} is better."
    lead = f"Trial {winner.first.trial} {'wins' if over else 'leads'} with {with_interval(winner)}"
    if winner is baseline:
        return f"{lead}. It is the baseline: nothing tried was clearly better."
    if baseline is None or baseline.first.status in UNFINISHED:
        return f"{lead}. The baseline has no result: its status is {results.records[0].status}."
    apart = "clearly better than" if winner.cost < baseline.cost else "worse than"
    relation = "a tie with" if winner.ties_with(baseline) else apart
    return f"{lead}, {relation} the baseline's {baseline.value:.{_digits(winner)}f}."


def _digits(contender: Contender) -> int:
    return 3 if contender.first.quality or abs(1 - contender.score) > 0.02 else 4


def findings(results: Results, verdict: Verdict) -> list[Finding]:
    found = [Finding(f"Trial {trial} may not win: {reason}.") for trial, reason in verdict.vetoes.items()]
    if verdict.winner is None:
        return found + list(_without_a_winner(results))
    winner, leader = verdict.winner, verdict.ranking[0]
    if verdict.ties:
        found.insert(0, _tie(verdict))
    if not winner.beats_the_base_model:
        found.append(
            Finding(
                "It isn't clearly better than the base model.",
                "Look for a better range of rates with `diffsweep find-lr`.",
            )
        )
    if results.manifest.settings["data"]["validation"] == 0 and not results.by_pictures:
        found.append(
            Finding(
                "Scores are on the training images, which rewards memorising.", "Hold some out with data.validation."
            )
        )
    if (untested := _untested_keys(results)) and results.is_over:
        text = f"The search ended before it varied {', '.join(untested)}."
        found.append(Finding(text, "Raise search.trials, and run again."))
    # A recipe that won a tie on speed says nothing of where better scores lie, unless the best score agrees.
    leader_edges = set(_edges(results, leader.first, untested))
    found += [edge for edge in _edges(results, winner.first, untested) if edge in leader_edges]
    found += _length(results, winner.first)
    if (strength := winner.first.strength) != 1:
        text = (
            f"It draws best at {strength:g} times the strength that it was trained at, which is folded into its file."
        )
        found.append(Finding(text, "Load it at strength 1."))
    if (quality := winner.first.quality) and quality.prompt_following is not None and quality.prompt_following < 0.5:
        text = f"Its pictures often miss what the prompt asks for (prompt following {quality.prompt_following:.2f})."
        found.append(Finding(text, "Add photos in other settings, and caption the settings."))
    if (inspection := winner.first.inspection) and (inspection.copying or 0) > _COPY:
        found.append(
            Finding(
                f"One of its samples nearly copies a training image (cosine {inspection.copying:.2f}).",
                "Lower search.max_images, or add images.",
            )
        )
    return found


def _tie(verdict: Verdict) -> Finding:
    ties, leader = verdict.ties, verdict.ranking[0]
    others = ", ".join(str(each.first.trial) for each in ties[:8]) + (" and more" if len(ties) > 8 else "")
    tie = f"It is a tie with trial{'s' * (len(ties) > 1)} {others}"
    if quality := leader.first.quality:
        pictures = f"{len(quality.pictures)} picture{'s' * (len(quality.pictures) > 1)}"
        return Finding(f"{tie}: {pictures} can't tell them apart, so the highest quality wins.")
    text = f"{tie}: the held-out images can't tell them apart, so the fastest wins."
    if leader is verdict.winner:
        return Finding(text)
    return Finding(text, f"For the lowest score instead, export with `--trial {leader.first.trial}`.")


def _without_a_winner(results: Results) -> Iterator[Finding]:
    records = list(results.records.values())
    if diverged := [record for record in records if record.status == "diverged"]:
        gentlest = min(diverged, key=lambda record: record.recipe.learning_rate)
        rate = gentlest.recipe.learning_rate
        edit = (
            f"learning_rate: {{loguniform: [{rate / 1000:.0e}, {rate / 3:.0e}]}}"
            if results.manifest.space
            else f"learning_rate: {rate / 10:.0e}"
        )
        yield Finding(
            f"The lowest rate that diverged was {rate:g}. {gentlest.reason}",
            f"Try `{edit}`, or run `diffsweep find-lr`.",
        )
    reasons = dict.fromkeys(record.reason for record in records if record.status in ("failed", "out_of_memory"))
    for reason in list(reasons)[:3]:
        yield Finding(reason)


def _untested_keys(results: Results) -> list[str]:
    """A short search may end in its walk, which holds all keys but the rate still."""
    recipes = [record.recipe for record in results.searched if record.trial]
    offered = [key for key, values in extremes(results.manifest.search_space).items() if len(values) > 1]
    return [key for key in offered if len({shown(getattr(recipe, key)) for recipe in recipes}) == 1]


def _edges(results: Results, winner: Record, untested: list[str]) -> Iterator[Finding]:
    for name, (dimension, picked) in (locate(results.manifest.search_space, winner.recipe.model_dump()) or {}).items():
        if (key := key_of(name)) in untested:
            continue
        if isinstance(dimension, Range):
            at = dimension.quantile_of(picked)
            side = "top" if at > 1 - _EDGE else "bottom" if at < _EDGE else None
            low, high = dimension.low, dimension.high
            if side and dimension.log and not dimension.whole and not key.startswith("beta"):
                low, high = (low, min(10, high * 10)) if side == "top" else (low / 10, high)
                edit = f"{key}: {{loguniform: [{low:g}, {high:g}]}}"
                yield Finding(
                    f"Its {key} is at the {side} of its range.",
                    f"Widen it to `{edit}`, raise search.trials, and run again.",
                )
            elif side:
                yield Finding(
                    f"Its {key} is at the {side} of its range, {dimension}.",
                    "Widen it, raise search.trials, and run again.",
                )
        elif key in ("learning_rate", "lora_rank", "batch_size", "lora_alpha") and len(dimension.options) > 2:
            values, value = sorted(option.values[key] or 0 for option in dimension.options), getattr(winner.recipe, key)
            beyond = value * 2 if value == values[-1] else value // 2 if isinstance(value, int) else value / 2
            if (
                value in (values[0], values[-1])
                and beyond
                and (key != "batch_size" or beyond <= results.manifest.budget.min_images)
            ):
                edit = f"{key}: [{', '.join(map(shown, sorted([*values, beyond])))}]"
                side = "largest" if value == values[-1] else "smallest"
                yield Finding(
                    f"Its {key} is the {side} that was offered.", f"Try `{edit}`, raise search.trials, and run again."
                )


def _length(results: Results, winner: Record) -> Iterator[Finding]:
    best, most, cost = winner.best, results.manifest.budget.max_images, winner.cost_of
    assert best is not None
    last, recipe = winner.evaluations[-1], shlex.quote(short(results.store.path(BEST_RECIPE)))
    if winner.status == "pruned":
        command = f"diffsweep train {recipe} --set search.max_images={most}"
        yield Finding(
            f"It was pruned at {winner.images_seen:,} images by trials that later fell away.",
            f"Train it to the end: `{command}`",
        )
    elif best is last and len(winner.evaluations) > 1:
        # Measured against its whole gain, since a large model's scores all lie within a few percent of 1.
        if cost(winner.evaluations[-2]) - cost(last) > 0.03 * abs(1 - cost(last)):
            name = shlex.quote(f"name={results.manifest.name}-longer")
            command = f"diffsweep train {recipe} --set {name} --set search.max_images={2 * most}"
            yield Finding("It was still improving when its budget ended.", f"Train it for longer: `{command}`")
    elif cost(last) - cost(best) > 0.1 * abs(1 - cost(best)):
        text = (
            f"It had begun to overfit, or its rate is too high to settle: it scored best at {best.images:,} images, "
            f"which is the checkpoint kept, and {last.quality.mean if last.quality else last.score:.3f} at the end."
        )
        yield Finding(text, f"Next time, `max_images: {best.images}` will do.")
