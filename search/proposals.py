"""The next recipe to try. Optuna's study is rebuilt from the records each time, so it has no state to resume."""

import random
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from search.opening import Opening
from search.records import UNFINISHED, Record
from search.space import Choice, Picks, Range, Space, Values, draw, locate
from search.sweepfile.schema import Search
from trainable.config import Recipe

optuna.logging.set_verbosity(optuna.logging.WARNING)

_BEST, _LATEST = 10, 50
_REDRAWS = 4
_NEAR = 0.06  # of a range's width
_WORST = 1e9  # TPE only ranks values. It ignores failed trials, and would keep proposing what diverged.


def propose(space: Space, baseline: Recipe, search: Search, records: Sequence[Record]) -> Values:
    """The values that the next trial changes in the baseline. The first trial is the baseline itself."""
    if not (searched := [record for record in records if record.repeat_of is None]):
        return {}
    opening = Opening(space, baseline, searched[1:], search.seed)
    if step := opening.next_step(search.trials - len(searched)):
        return step
    tried = [
        (record, picks) for record in _remembered(searched) if (picks := locate(space, record.recipe.model_dump()))
    ]
    chance = random.Random(f"{search.seed} {len(searched)}")
    at_random = (draw(space, lambda _, dimension: dimension.at(chance.random())) for _ in range(_REDRAWS))
    candidates = chain(opening.spread(), _from_tpe(space, tried, chance.getrandbits(32)), at_random)
    # TPE crowds around its best trial, and a recipe next to a tried one would only measure noise.
    first = next(candidates)
    for values in chain([first], candidates):
        proposed = locate(space, values) or {}
        if not any(_alike(proposed, picks) for _, picks in tried):
            return values
    return first


def _from_tpe(space: Space, tried: list[tuple[Record, Picks]], seed: int) -> Iterator[Values]:
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=1, seed=seed))
    study.add_trials(_as_trial(record, picks) for record, picks in tried if record.status != "failed")
    for _ in range(_REDRAWS):
        yield _ask(study, space)


def _remembered(records: list[Record]) -> list[Record]:
    """The best and the latest, so that a proposal costs the same in any sweep. TPE discounts old trials anyway."""
    older, latest = records[:-_LATEST], records[-_LATEST:]
    return sorted(older, key=lambda record: record.score or _WORST)[:_BEST] + latest


def _alike(one: Picks, other: Picks) -> bool:
    return one.keys() == other.keys() and all(
        abs(dimension.quantile_of(picked) - dimension.quantile_of(other[name][1])) < _NEAR
        if isinstance(dimension, Range)
        else picked == other[name][1]
        for name, (dimension, picked) in one.items()
    )


def _ask(study: optuna.Study, space: Space) -> Values:
    trial = study.ask()

    def pick(name: str, dimension: Range | Choice) -> Any:
        distribution = _distribution(dimension)
        if isinstance(distribution, IntDistribution):
            return trial.suggest_int(
                name, distribution.low, distribution.high, step=distribution.step, log=distribution.log
            )
        if isinstance(distribution, FloatDistribution):
            return trial.suggest_float(
                name, distribution.low, distribution.high, step=distribution.step, log=distribution.log
            )
        assert isinstance(distribution, CategoricalDistribution)
        return trial.suggest_categorical(name, distribution.choices)

    return draw(space, pick)


def _distribution(dimension: Range | Choice) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution(range(len(dimension.options)))
    if dimension.whole:
        return IntDistribution(int(dimension.low), int(dimension.high), dimension.log, int(dimension.step or 1))
    return FloatDistribution(dimension.low, dimension.high, dimension.log, dimension.step)


def _as_trial(record: Record, picks: Picks) -> FrozenTrial:
    running = record.status in UNFINISHED
    return create_trial(
        state=TrialState.RUNNING if running else TrialState.COMPLETE,
        value=None if running else record.score or _WORST,
        params={name: picked for name, (_, picked) in picks.items()},
        distributions={name: _distribution(dimension) for name, (dimension, _) in picks.items()},
    )
