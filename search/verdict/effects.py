"""What each searched key did to the result, as far as trials that differ in that key alone can show it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from search.store.results import Results
from search.strategy.attempts import CLEARLY, Attempt, best_of
from search.strategy.likely_gains import shows_in_the_score
from search.strategy.scaling import are_alike_in_rate
from search.sweep_file.space import Range, dimensions, extremes, key_of, shown
from search.verdict.contender import Contender
from search.verdict.decision import Verdict
from trainable.config import Recipe

_RATE = "learning_rate"
_BETAS = {"beta1", "beta2"}
_LIKE_RATES = 2.5  # times apart: one step of the walk, and rounding


class Outcome(NamedTuple):
    """How a trial did with one setting of a key. One that diverged, or dropped out of the race, has no value."""

    setting: object
    value: float | None
    has_diverged: bool = False


class KeyEffect(NamedTuple):
    """The two trials that show most of what one key does."""

    key: str
    better: Outcome
    worse: Outcome
    has_mattered: bool  # beyond what other seeds and pictures would be likely to explain
    when: str = ""  # they were compared, as the opening of a clause
    is_a_tie: bool = False  # whether the two lie within one standard error
    is_of_a_short_trial: bool = False  # whether one of them was pruned
    is_by_the_score: bool = False  # where pictures decide, which the score foretells only weakly


@dataclass(frozen=True)
class _Pair:
    """Two trials that differ in one key, as the search measured them, and as far as both were trained."""

    key: str
    best: Attempt
    other: Attempt

    @property
    def images(self) -> int:
        """Where they are compared. If the other diverged, that is wherever the best ended."""
        may_have_gone_on = [attempt for attempt in (self.best, self.other) if attempt.status == "pruned"]
        return min((max(attempt.costs) for attempt in may_have_gone_on), default=0) or max(self.best.costs)

    @property
    def is_of_whole_trials(self) -> bool:
        """Whether neither was pruned, so that each counts by its best checkpoint of all."""
        return "pruned" not in (self.best.status, self.other.status)

    def cost_of(self, attempt: Attempt) -> float | None:
        """The cost by which one of the two counts here. One that diverged has none."""
        return attempt.cost if self.is_of_whole_trials or attempt.cost is None else attempt.best_cost_by(self.images)

    @property
    def size(self) -> float:
        """How far apart they are. One that diverged counts as no gain."""
        best, other = (self.cost_of(attempt) for attempt in (self.best, self.other))
        return self.best.gain if best is None or other is None else abs(other - best)

    @property
    def is_known(self) -> bool:
        """Whether the present judge has seen both where they are compared. An edited one sees only saved weights."""
        is_other_known = self.other.status == "diverged" or self.cost_of(self.other) is not None
        return is_other_known and self.cost_of(self.best) is not None

    @property
    def is_measurable(self) -> bool:
        """Whether that is more than other seeds and pictures would be likely to explain."""
        return self.size > CLEARLY * self.noise

    @property
    def noise(self) -> float:
        """The standard error of their difference. Two that are compared at one checkpoint have its pictures' own."""
        if self.is_of_whole_trials or not all(self.images in each.costs for each in (self.best, self.other)):
            return self.best.noise
        return self.other.lead_over(self.best, self.images, self.images).noise

    @property
    def effect(self) -> KeyEffect:
        """What the two show. Where one was stopped before the pictures of either showed anything, their scores say."""
        both, images = (self.best, self.other), self.images
        is_too_soon = self.other.status == "pruned" and not any(each.shows_a_gain_at(images) for each in both)
        if is_too_soon and self.best.objective.by_pictures and self.best.scores and shows_in_the_score(self.key):
            by_the_score = _Pair(self.key, self.best.by_its_score(), self.other.by_its_score())
            when = f"by the score at {images:,} images, where lower is better, "
            return by_the_score.effect._replace(has_mattered=False, when=when, is_by_the_score=True)
        outcomes = []
        for attempt in (self.best, self.other):
            cost = self.cost_of(attempt)
            value = None if cost is None else attempt.value_of(cost)
            outcomes.append((cost, Outcome(getattr(attempt.recipe, self.key), value, has_diverged=cost is None)))
        outcomes.sort(key=lambda pair: math.inf if pair[0] is None else pair[0])
        when = "at their best checkpoints, " if self.best.objective.by_pictures else ""
        if not self.is_of_whole_trials and self.other.cost is not None:
            when = f"by {self.images:,} images, "
        (_, better), (_, worse) = outcomes
        is_a_tie = self.size <= self.noise
        return KeyEffect(self.key, better, worse, self.is_measurable, when, is_a_tie, not self.is_of_whole_trials)


def key_effects(results: Results, verdict: Verdict) -> list[KeyEffect]:
    """The effect of each key that was changed alone. What the verdict itself has measured goes before the search."""
    winner = verdict.judges_winner.first.recipe if verdict.judges_winner else None
    in_the_search = {pair.key: pair.effect for pair in _pairs(results, winner)}
    effects = []
    for key in searched_keys(results):
        decided, searched = _against_the_winner(results, verdict, key), in_the_search.get(key)
        # A clear effect between other trials stands, unless it is one that the verdict's own pair has put in doubt.
        is_in_doubt = decided and searched and searched.worse.setting in (decided.better.setting, decided.worse.setting)
        is_clearer = searched and searched.has_mattered and not is_in_doubt
        if decided and (decided.has_mattered or not is_clearer):
            effects.append(decided)
        elif searched:
            effects.append(searched)
    return effects


def searched_keys(results: Results) -> list[str]:
    """The keys that have an effect, and a choice of values. A space of one recipe is tried against the baseline."""
    offered = {
        key: values for key, values in extremes(results.manifest.search_space).items() if key not in results.idle_keys
    }
    with_a_choice = [key for key, values in offered.items() if len(set(map(shown, values))) > 1]
    if with_a_choice:
        return with_a_choice
    return [key for key in offered if len({_value(record.recipe, key) for record in results.searched}) > 1]


def untried_keys(results: Results) -> list[str]:
    """The searched keys that had one value in all the trials that can be compared."""
    values = {
        key: {_value(attempt.recipe, key) for attempt in _comparable(results, key)} for key in searched_keys(results)
    }
    return [key for key, seen in values.items() if len(seen) < 2]


def _against_the_winner(results: Results, verdict: Verdict, key: str) -> KeyEffect | None:
    """The judge's winner against the worst trial that was judged as it was, and that only this key parts from it."""
    winner = verdict.judges_winner
    if winner is None or not winner.has_enough_cases:
        return None
    has_another_length = winner.first.trained_on_from or winner.first.status != "completed"
    if has_another_length:  # which parts it from the others too
        return None
    by_pictures = results.objective.by_pictures

    def outcome(contender: Contender) -> Outcome:
        dropped_out = by_pictures and verdict.final_quality(contender.trial) is None
        return Outcome(getattr(contender.first.recipe, key), None if dropped_out else contender.value)

    def is_comparable(other: Contender) -> bool:
        were_tested_alike = len(other.runs) == len(winner.runs) and not other.awaits_a_race
        return were_tested_alike and other.first.status == "completed"

    varied, following, recipe = results.varied_keys, _following(results, key), winner.first.recipe

    def differs_only_in_the_key(other: Recipe) -> bool:
        differing = {name for name in varied if _value(recipe, name) != _value(other, name)}
        is_fair = key == _RATE or _has_a_like_rate(recipe, other)
        return key in differing and differing <= following and is_fair

    alike = filter(is_comparable, verdict.ranking)
    rivals = [other for other in alike if differs_only_in_the_key(other.first.recipe)]
    if not rivals:
        return None
    rival = max(rivals, key=lambda other: (verdict.is_clearly_behind(other), other.cost))
    has_mattered = verdict.is_clearly_behind(rival)
    better, worse = (winner, rival) if has_mattered or winner.cost <= rival.cost else (rival, winner)
    when = "in the final round, " if by_pictures else ""
    if len(winner.runs) > 1:
        when = "as means over seeds, "
    return KeyEffect(key, outcome(better), outcome(worse), has_mattered, when)


def _following(results: Results, key: str) -> set[str]:
    """A key, and those that may change along with it."""
    return {_RATE, key, *(_BETAS if key == "optimizer" or _are_paired(results, key) else ())}


def _pairs(results: Results, winner: Recipe | None) -> Iterator[_Pair]:
    """The largest effect of each key that was varied alone, or with the rate scaled to suit it."""
    keys = searched_keys(results)
    for key in keys:
        held = [name for name in keys if name not in _following(results, key)]
        groups: dict[tuple[str, ...], list[Attempt]] = {}
        for attempt in _comparable(results, key):
            if attempt.cost is not None or attempt.status == "diverged":
                groups.setdefault(tuple(_value(attempt.recipe, name) for name in held), []).append(attempt)
        # Any other key was changed in the search's leader, and only that makes a fair pair with the change.
        favoured = winner if key == _RATE else None
        found = [pair for group in groups.values() for pair in _against_the_best(key, group, favoured)]
        if found:
            best = _winner_or_best([pair.best for pair in found], favoured)
            yield max((pair for pair in found if pair.best is best), key=_telling)


def _winner_or_best(attempts: list[Attempt], winner: Recipe | None) -> Attempt | None:
    """The trial that others are held against. The verdict explains the winner, which may not have led the search."""
    return best_of(attempt for attempt in attempts if attempt.recipe == winner) or best_of(attempts)


def _are_paired(results: Results, key: str) -> bool:
    return key in _BETAS and "betas" in results.manifest.search_space


def _telling(pair: _Pair) -> tuple[bool, float]:
    """How much a pair tells. A measured difference says more than a divergence, which any high rate has."""
    return pair.is_measurable and pair.other.cost is not None, pair.size


def _against_the_best(key: str, group: list[Attempt], winner: Recipe | None) -> Iterator[_Pair]:
    """Each other value of the key, at its own best, against the best of the group."""
    best = _winner_or_best(group, winner)
    if best is None:
        return
    by_value: dict[str, list[Attempt]] = {}
    for attempt in group:
        by_value.setdefault(_value(attempt.recipe, key), []).append(attempt)
    for attempts in by_value.values():
        fair = [attempt for attempt in attempts if key == _RATE or _has_a_like_rate(attempt.recipe, best.recipe)]
        if fair and best not in attempts:
            pair = _Pair(key, best, min(fair, key=lambda attempt: math.inf if attempt.cost is None else attempt.cost))
            if pair.is_known:
                yield pair


def _has_a_like_rate(recipe: Recipe, other: Recipe) -> bool:
    """Whether the rate can't be what sets two recipes apart. Each optimizer has its own."""
    return recipe.optimizer != other.optimizer or are_alike_in_rate(recipe, other, _LIKE_RATES)


def _comparable(results: Results, key: str) -> list[Attempt]:
    """The trials that can show what a key does. The baseline can't, if its untuned rate would be blamed on that."""
    space = results.manifest.search_space
    is_a_walk = any(key_of(name) == _RATE and isinstance(dimension, Range) for name, dimension in dimensions(space))
    rates_are_tuned = is_a_walk and key != _RATE
    attempts = []
    for record in results.searched:
        is_left_out = record.trial == 0 and rates_are_tuned
        if record.status != "failed" and not is_left_out:
            attempts.append(Attempt.of(record))
    return attempts


def _value(recipe: Recipe, key: str) -> str:
    return shown(getattr(recipe, key))
