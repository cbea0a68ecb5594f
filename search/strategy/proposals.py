"""The guided search's next recipe: a walk along the rates, then one other key at a time, then TPE."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from typing import Self

from search.planning.plan import Plan
from search.store.results import Results
from search.strategy.attempts import Attempt, best_of
from search.strategy.baseline_ceiling import is_at_the_ceiling
from search.strategy.likely_gains import in_order_of_promise, is_worth_a_trial, was_varied
from search.strategy.neighbours import Change, nearest, neighbours, rate_range, starting_point
from search.strategy.rate_walk import STEP, Walk
from search.strategy.scaling import changed_keys, rate_like
from search.strategy.tpe import cost_of, from_tpe
from search.sweep_file.space import Choice, Option, Picks, Range, Space, Values, draw, extremes, locate, values_at
from trainable.config import Recipe
from trainable.messages import UNFINISHED

_REMEMBERED_BEST = 10  # trials that TPE is told of, beside the latest ones
_REMEMBERED_LATEST = 50
_MAX_PLANNED = 200  # trials; planning reads them all, and TPE has enough to go on by then
_TPE_DRAWS = 8
_RANDOM_DRAWS = 32
_DRAWS_A_TRIAL = 20  # enough to find the last untried recipe of a space
_SAME_POINT = 0.06  # of a range's width


@dataclass(frozen=True)
class Guide:
    """Proposes the guided search's recipes. It keeps no state: each proposal follows from the attempts so far."""

    space: Space
    baseline: Recipe
    max_images: int
    seed: int = 0
    by_pictures: bool = False  # whether those decide

    @classmethod
    def of(cls, plan: Plan) -> Self:
        """The guide for a planned sweep."""
        file = plan.file
        return cls(file.space, file.train, plan.budget.max_images, file.search.seed, file.objective.by_pictures)

    def without_idle_keys(self, results: Results) -> Self:
        """The same guide, with one value left for each key that has turned out to change nothing in this sweep."""
        # On several slots, trials start before that is known. Keeping their value keeps them comparable.
        first = next((record.recipe for record in results.searched if record.trial), self.baseline)
        held = {key: Choice((Option({key: getattr(first, key)}, {}),)) for key in self.space.keys() & results.idle_keys}
        return replace(self, space=self.space | held)

    def worth_trying(self, attempts: Sequence[Attempt]) -> Values | None:
        """The next recipe that may gain more than can be measured. With none, and no trial running, it is done."""
        return next(self._new(self._worthwhile(attempts), attempts), None)

    def propose(self, attempts: Sequence[Attempt]) -> Values | None:
        """The values that the next trial changes in the baseline, or None if every recipe has been tried."""
        if len(attempts) <= _MAX_PLANNED:
            planned = chain(self._worthwhile(attempts), self._thorough(attempts))
            if values := next(self._new(planned, attempts), None):
                return values

        tried = [(attempt, picks) for attempt in _remembered(attempts) if (picks := self._locate(attempt.recipe))]
        chance = random.Random(f"{self.seed} {len(attempts)}")
        at_random = (draw(self.space, lambda _, dimension: dimension.at(chance.random())) for _ in count())
        by_tpe = from_tpe(self.space, tried, chance.getrandbits(32))
        # TPE crowds around its best trial, and a recipe next to a tried one would only measure noise.
        crowded = []
        for values in self._new(chain(islice(by_tpe, _TPE_DRAWS), islice(at_random, _RANDOM_DRAWS)), attempts):
            if not any(_alike(locate(self.space, values) or {}, picks) for _, picks in tried):
                return values
            crowded.append(values)
        if crowded:
            return crowded[0]
        return next(self._new(islice(at_random, _DRAWS_A_TRIAL * (len(attempts) + 5)), attempts), None)

    def recipe_with(self, values: Values) -> Recipe:
        """The baseline with these values in place of its own."""
        return self.baseline.model_copy(update=values).resolved(self.seed)

    def _new(self, points: Iterator[Values], attempts: Sequence[Attempt]) -> Iterator[Values]:
        searched = extremes(self.space)
        used = {attempt.recipe.identity(searched) for attempt in attempts}
        return (values for values in points if self.recipe_with(values).identity(searched) not in used)

    def _worthwhile(self, attempts: Sequence[Attempt]) -> Iterator[Values]:
        """The rate that the bracket needs, and then a change of each other key, and any more that are likely to pay."""
        inside = self._inside(attempts)
        searched = [attempt for attempt in inside if not attempt.is_baseline]
        leader = _steady_leader(searched)
        held = self._held_still(leader, searched)
        if not is_at_the_ceiling(attempts):
            yield from self._next_rates(held, searched, Walk.needed_rate)
        if rate_range(self.space, held) is None:
            leader = _steady_leader(inside)
        elif any(not attempt.has_ended for attempt in self._same_but_for_the_rate(held, searched)):
            return  # the other keys wait for the rate
        # The baseline's rate is untuned, so a change to it would say little. It stands in only if nothing else helps.
        if leader := leader or _steady_leader(inside):
            yield from self._worthwhile_changes(leader, searched)
        elif not any(attempt.status in UNFINISHED for attempt in inside):  # nothing has helped, but a change may
            for attempt in inside:
                yield from self._worthwhile_changes(attempt, searched)

    def _worthwhile_changes(self, leader: Attempt, searched: Sequence[Attempt]) -> Iterator[Values]:
        held = self._held_still(leader, searched)
        rates = rate_range(self.space, held)
        for change in in_order_of_promise(neighbours(self.space, held), leader, rates):
            if self._needs_its_own_rate(change, leader):
                yield from self._next_rates(change.values, searched, Walk.needed_rate)
            elif is_worth_a_trial(change, leader, rates, searched):
                yield self._at_a_like_rate(change, leader)

    def _thorough(self, attempts: Sequence[Attempt]) -> Iterator[Values]:
        """Both sides of the best rate, and then every neighbour of the best recipe, with untried keys first."""
        inside = self._inside(attempts)
        searched = [attempt for attempt in inside if not attempt.is_baseline]
        yield from self._next_rates(self._held_still(best_of(searched), searched), searched, Walk.further_rate)

        best = best_of(inside)
        held = self._held_still(best, searched)
        changes = list(neighbours(self.space, held))
        if best:
            changes = in_order_of_promise(changes, best, rate_range(self.space, held))
        for change in sorted(changes, key=lambda change: was_varied(change, searched)):
            at_any_rate = self._same_but_for_the_rate(change.values, searched)
            if best and not self._needs_its_own_rate(change, best):
                if not at_any_rate or not rate_range(self.space, change.values):
                    yield self._at_a_like_rate(change, best)
            elif not any(attempt.status == "running" for attempt in at_any_rate):
                yield from self._next_rates(change.values, searched, Walk.further_rate)

    def _next_rates(
        self, held: Values, searched: Sequence[Attempt], next_rate: Callable[[Walk], float | None]
    ) -> Iterator[Values]:
        """These values at the walk's next rates. Each further rate is the one for when those before it are running."""
        if (rates := rate_range(self.space, held)) is None:
            yield held
            return
        tried = self._same_but_for_the_rate(held, searched)
        if leader := best_of(tried):  # which may still be running
            start = leader.recipe.learning_rate
        else:
            start = rates.high / STEP ** random.Random(self.seed).random()
        while rate := next_rate(Walk(rates, tried, start, self.max_images)):
            values = held | {"learning_rate": rate}
            yield values
            tried.append(Attempt(self.recipe_with(values)))

    def _needs_its_own_rate(self, change: Change, leader: Attempt) -> bool:
        """Whether a change leads to a range of rates of which the leader's says nothing."""
        is_another_optimizer = self.recipe_with(change.values).optimizer != leader.recipe.optimizer
        return is_another_optimizer and rate_range(self.space, change.values) is not None

    def _at_a_like_rate(self, change: Change, leader: Attempt) -> Values:
        if (rates := rate_range(self.space, change.values)) is None:
            return change.values
        return change.values | {"learning_rate": rates.tidy(rate_like(leader.recipe, self.recipe_with(change.values)))}

    def _inside(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        optimizers = extremes(self.space).get("optimizer", [self.baseline.optimizer])  # an edit may have dropped one
        return [
            attempt for attempt in attempts if attempt.recipe.optimizer in optimizers and self._locate(attempt.recipe)
        ]

    def _held_still(self, leader: Attempt | None, searched: Sequence[Attempt]) -> Values:
        """The leader's values, or before there is one, those that the search starts from."""
        if values := self._values_of(leader):
            return values
        if any(attempt.status == "out_of_memory" for attempt in searched):
            return nearest(self.space, dict(self.recipe_with({})))
        return starting_point(self.space, dict(self.recipe_with({})), self.by_pictures)

    def _values_of(self, attempt: Attempt | None) -> Values | None:
        """An attempt's values for the keys of the space, if it lies in that."""
        picks = self._locate(attempt.recipe) if attempt else None
        return values_at(self.space, picks) if picks else None

    def _locate(self, recipe: Recipe) -> Picks | None:
        """Where a recipe lies in the space, if it does."""
        values = dict(recipe)
        if picks := locate(self.space, values):
            return picks
        # A choice of null, as for `lora_alpha`, stands in a recipe as the value that it came to.
        nulls = (key for key, choices in extremes(self.space).items() if None in choices)
        unset = {key: None for key in nulls if self.recipe_with(values | {key: None}) == recipe}
        return locate(self.space, values | unset)

    def _same_but_for_the_rate(self, values: Values, attempts: Sequence[Attempt]) -> list[Attempt]:
        keys, recipe = values.keys() - {"learning_rate"}, self.recipe_with(values)
        return [
            attempt for attempt in attempts if all(getattr(attempt.recipe, key) == getattr(recipe, key) for key in keys)
        ]


def _steady_leader(attempts: Sequence[Attempt]) -> Attempt | None:
    """The best that has ended. Another key's change leads only by a measurable gain, so luck starts no new walk."""
    leader = None
    for attempt in attempts:
        if attempt.status in UNFINISHED or not attempt.gain:
            continue
        margin = leader.noise if leader and changed_keys(attempt.recipe, leader.recipe) else 0
        if leader is None or attempt.gain > leader.gain + margin:
            leader = attempt
    return leader


def _remembered(attempts: Sequence[Attempt]) -> list[Attempt]:
    """The best and the latest, so that a proposal costs the same in any sweep. TPE discounts old trials anyway."""
    older, latest = attempts[:-_REMEMBERED_LATEST], attempts[-_REMEMBERED_LATEST:]
    return [*sorted(older, key=cost_of)[:_REMEMBERED_BEST], *latest]


def _alike(one: Picks, other: Picks) -> bool:
    """Whether two points have the same choices, and lie close together in every range."""
    if one.keys() != other.keys():
        return False
    for name, (dimension, picked) in one.items():
        _, others_pick = other[name]
        if isinstance(dimension, Range):
            if abs(dimension.quantile_of(picked) - dimension.quantile_of(others_pick)) >= _SAME_POINT:
                return False
        elif picked != others_pick:
            return False
    return True
