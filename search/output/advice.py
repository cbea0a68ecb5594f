"""What to try next. Each edit is written as the flags that make it, so that following it can be tested."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import ValidationError

from search.output.wording import in_a_command, results_flag
from search.store.files import BEST_RECIPE
from search.store.going_on import as_flags, from_the_winner, next_name
from search.store.records import Record
from search.store.results import Results
from search.strategy.attempts import Attempt
from search.sweep_file.schema import MAX_TRIALS
from search.sweep_file.space import Choice, Range, as_key, dimensions, key_of, locate, shown
from search.verdict.contender import Contender
from search.verdict.decision import Verdict
from search.verdict.effects import key_effects, untried_keys
from trainable.config import MEMORY_KEYS, Recipe
from trainable.evaluation.score import has_lost_its_gain
from trainable.messages import Judgement
from trainable.phrases import listed
from trainable.windows import shell_words

_EDGE = 0.1  # of a range's width
_COPY = 0.5  # of `copying`
_SCALES = ("learning_rate", "text_encoder_lr", "lora_rank", "lora_alpha", "batch_size")  # whose lists can be doubled


@dataclass(frozen=True)
class Finding:
    """One point of a verdict, and what to do about it."""

    text: str
    action: str = ""  # with any flags or command in backticks

    def __str__(self) -> str:
        return f"{self.text} {self.action}".rstrip()


def again(edits: Mapping[str, object]) -> str:
    """The words for running the same sweep with these edits."""
    return f"run it again with `{as_flags(edits)}`"


def anew(results: Results, edits: Mapping[str, object]) -> str:
    """The words for starting another sweep, with edits after which results couldn't be compared with this one's."""
    return f"start another sweep with `{as_flags({'name': next_name(results.store, results.manifest), **edits})}`"


def going_on(results: Results) -> str:
    """The words for training on other data, from the winner if that is a LoRA."""
    start = from_the_winner(results.store, results.manifest)
    return f"Then{', to go on from the winner,' if start else ''} {anew(results, start)}"


def advice(results: Results, verdict: Verdict) -> Iterator[Finding]:
    """How to train a better winner than that of a sweep which is over."""
    assert verdict.winner
    yield from _edges(results, verdict)
    yield from _length(results, verdict.winner)
    if not results.manifest.sample_prompts and results.manifest.settings["samples"]["count"] is None:
        text = "No samples were drawn, since they would cost over a quarter of the sweep."
        yield Finding(text, f"For some, {again({'samples.count': 4})}")


def more_trials(results: Results) -> dict[str, int]:
    """The edit that has a search go on past where it ended."""
    tried = (
        results.trials_to_search if results.ends_by_itself else max(len(results.searched), results.search.most_trials)
    )
    return {} if results.search.searcher == "grid" else {"search.trials": min(MAX_TRIALS, tried + max(8, tried // 2))}


def _least_drift(results: Results, verdict: Verdict) -> Iterator[Finding]:
    drifts = [record.final.drift or 0 for record in verdict.final_records.values() if record.final]
    if least := min((drift for drift in drifts if drift > (results.search.max_drift or math.inf)), default=0):
        edit = {"search.max_drift": f"{1.1 * least:.3g}"}
        yield Finding(f"The least drift was {least:.3g}.", f"To accept that much, {again(edit)}")


def without_a_winner(results: Results, verdict: Verdict) -> Iterator[Finding]:
    """What may get a result, where no trial gave one."""
    records = results.records.values()
    if of_drift := list(_least_drift(results, verdict)):
        yield from of_drift
    elif diverged := [record for record in records if record.status == "diverged"]:
        diverged.sort(key=lambda record: -record.recipe.learning_rate)
        gentlest = {record.recipe.optimizer: record for record in diverged}  # one's rates say nothing of another's
        rates = listed(f"{record.recipe.learning_rate:g} with {name}" for name, record in gentlest.items())
        text = f"The lowest rate that diverged was {rates}. {diverged[-1].reason}"
        yield Finding(text, f"For lower rates, {_lower_rates(results, [record.recipe for record in diverged])}")
    reasons = dict.fromkeys(record.reason for record in records if record.status in ("failed", "out_of_memory"))
    yield from map(Finding, list(reasons)[:3])


def _lower_rates(results: Results, diverged: list[Recipe]) -> str:
    """The words for searching lower rates than these recipes', in each branch of the space that they lay in."""
    space, edits = results.manifest.search_space, dict[str, str]()
    every = [name for name, _ in dimensions(space) if key_of(name) == "learning_rate"]
    for recipe in diverged:
        least = recipe.optimizer_spec.least_rate
        low, high = max(least, recipe.learning_rate / 1000), max(2 * least, recipe.learning_rate / 10)
        rates = f"[{low:.0e}, {high:.0e}]"
        own = [name for name in every if "optimizer=" not in name or f"optimizer={recipe.optimizer}/" in name]
        written = rates if results.search.searcher == "grid" else f"{{loguniform: {rates}}}"
        edits |= dict.fromkeys(filter(None, map(_dotted, own if every else ["learning_rate"])), written)
    return again(edits | more_trials(results)) if space else anew(results, {"train.learning_rate": f"{high:.0e}"})


def _dotted(name: str) -> str | None:
    """A dimension's key as --set takes it, which it can't inside a branch whose name holds a dot or a space."""
    is_plain = re.fullmatch(r"(\w+=[\w+]+/)*\w+", name)
    return as_key(name) if is_plain else None


def _edges(results: Results, verdict: Verdict) -> Iterator[Finding]:
    """Advice to widen a key that mattered, where the winner and every recipe as good lie at one end of it."""
    assert verdict.winner
    as_good = [contender.first.recipe for contender in (verdict.winner, verdict.ranking[0], *verdict.undecided)]
    idle = [*untried_keys(results), *(each.key for each in key_effects(results, verdict) if not each.has_mattered)]
    for name, (dimension, _) in (locate(results.manifest.search_space, dict(as_good[0])) or {}).items():
        key = key_of(name)
        if key not in ("betas", "seed", *MEMORY_KEYS, *idle) and _dotted(name):
            alike = (recipe for recipe in as_good if key != "learning_rate" or recipe.optimizer == as_good[0].optimizer)
            sides = {_side(key, dimension, getattr(recipe, key)) for recipe in alike}
            if len(sides) == 1 and (side := sides.pop()) and (wider := _widened(results, key, dimension, side)):
                edit = {str(_dotted(name)): wider} | more_trials(results)
                yield Finding(f"Its {key} is at the {side} of what was offered.", f"To look further, {again(edit)}")


def _side(key: str, dimension: Range | Choice, value: Any) -> str | None:
    if isinstance(dimension, Range):
        at = dimension.quantile_of(value) if dimension.holds(value) else 0.5
        return "top" if at > 1 - _EDGE else "bottom" if at < _EDGE else None
    values = [option.values[key] for option in dimension.options]
    if key not in _SCALES or len(values) < 3 or not all(values) or any(option.space for option in dimension.options):
        return None
    return "top" if value == max(values) else "bottom" if value == min(values) else None


def _widened(results: Results, key: str, dimension: Range | Choice, side: str) -> str | None:
    """The dimension as a sweep file would write it, reaching further on one side. None if the key can't go there."""
    if isinstance(dimension, Choice):
        values = sorted(option.values[key] for option in dimension.options)
        beyond = values[-1] * 2 if side == "top" else type(values[0])(values[0] / 2)
        is_usable = beyond and _is_allowed(results, key, beyond)
        return f"[{', '.join(map(shown, sorted([*values, beyond])))}]" if is_usable else None
    for reach in (1, 1 / 2, 1 / 4):
        low, high = _stretched(dimension, reach if side == "top" else -reach)
        if (low or not dimension.log) and _is_allowed(results, key, low) and _is_allowed(results, key, high):
            kind = "loguniform" if dimension.log else "quniform" if dimension.step else "uniform"
            return f"{{{kind}: [{', '.join(f'{end:.10g}' for end in (low, high, dimension.step) if end is not None)}]}}"
    return None


def _stretched(dimension: Range, reach: float) -> tuple[float, float]:
    """A range's bounds with one end moved out, by a factor of up to 10 or by up to half its width."""
    end = dimension.high if reach > 0 else dimension.low
    step = dimension.step or (1 if dimension.whole else 0)
    if dimension.log and step:
        moved: float = math.floor(end * 4**reach) + (1 if reach > 0 else 0)
    elif dimension.log:
        moved = float(f"{end * 10**reach:.2g}")
    elif step:
        moved = end + math.copysign(step * math.ceil(abs(reach) * (dimension.high - dimension.low) / 2 / step), reach)
    else:
        moved = end + reach * (dimension.high - dimension.low) / 2
    return min(dimension.low, moved), max(dimension.high, moved)


def _is_allowed(results: Results, key: str, value: float) -> bool:
    budget = results.manifest.budget
    limits = {"batch_size": min(budget.min_images, budget.validate_every), "warmup_images": budget.min_images}
    try:
        Recipe.model_validate({key: value})
    except ValidationError:
        return False
    least = min(record.recipe.optimizer_spec.least_rate for record in results.records.values())
    return (least if key == "learning_rate" else -math.inf) <= value <= limits.get(key, math.inf)


def _length(results: Results, winner: Contender) -> Iterator[Finding]:
    """Advice to train the winner further, if it was pruned, or was still improving on each of its seeds."""
    first = winner.first
    most = max(results.manifest.budget.max_images, first.images_seen)

    def train(label: str, images: int) -> str:
        """The command that takes the winner to so many images in all."""
        can_go_on = first.recipe.lr_scheduler == "constant"  # any other would start its schedule again
        start = from_the_winner(results.store, results.manifest, partial(in_a_command, results)) if can_go_on else {}
        if start:
            images = max(images - first.weights.images, results.manifest.budget.min_images)
        edits = {"name": f"{results.manifest.name}-{label}", **start, "search.max_images": images}
        recipe = shell_words(in_a_command(results, results.store.path(BEST_RECIPE)))
        return f"`diffsweep train {recipe} {as_flags(edits)}{results_flag(results)}`"

    if first.status == "pruned":
        text = f"It was pruned at {first.images_seen:,} images, and still won."
        yield Finding(text, f"Train it to the end: {train('whole', most)}")
    elif all(map(_is_improving, winner.runs)):
        text = "It was still improving when its budget ended."
        yield Finding(text, f"Train it for longer: {train('longer', 2 * most)}")


def _is_improving(run: Record) -> bool:
    return len(run.costs) > 1 and run.weights.images == max(run.costs) and Attempt.with_all_of(run).is_improving


def of_the_pictures(winner: Record) -> Iterator[Finding]:
    """How to load the winner if its strength isn't 1, and whether it overfitted or copies a photo."""
    if winner.strength != 1:
        text = f"It is exported at {winner.strength:g} times its trained strength, which is folded into"
        if winner.source and not winner.source.is_overwritten:
            action = f"Load those at strength 1, and your own file at {winner.strength:g}."
            yield Finding(f"{text} best/ and every export.", action)
        else:
            yield Finding(f"{text} its file.", "Load it at strength 1.")
    if winner.weights.images < winner.images_seen and has_lost_its_gain(list(winner.costs.values())):
        yield Finding("Its last checkpoint was much worse: it overfitted, or its rate is too high to settle.")
    judgement = winner.final or winner.judgement or Judgement()
    if (judgement.copying or 0) > _COPY:
        text = f"One of its samples nearly copies a training image (copying {judgement.copying:.2f})."
        yield Finding(text, "Add photos that differ more from each other.")
