"""Proposals from Optuna's TPE. Its study is rebuilt from the attempts each time, so it has no state to resume."""

from collections.abc import Iterator
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from search.strategy.attempts import Attempt
from search.sweep_file.space import Choice, Picks, Range, Space, Values, draw
from trainable.messages import UNFINISHED

optuna.logging.set_verbosity(optuna.logging.WARNING)

_RATES = ("learning_rate", "text_encoder_lr")
_WORST = 1e9  # TPE only ranks values. It ignores failed trials, and would keep proposing what diverged.


def cost_of(attempt: Attempt) -> float:
    """What TPE is told of a trial: its cost, or the worst there is."""
    return _WORST if attempt.cost is None else attempt.cost


def from_tpe(space: Space, tried: list[tuple[Attempt, Picks]], seed: int) -> Iterator[Values]:
    """Suggestions without end, from a study that has been told these trials."""
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=1, seed=seed))
    for attempt, picks in tried:
        if attempt.status != "failed" and not attempt.is_unjudged:
            study.add_trial(_as_trial(attempt, picks))
    while True:
        yield _ask(study, space)


def _ask(study: optuna.Study, space: Space) -> Values:
    trial = study.ask()

    def pick(name: str, dimension: Range | Choice) -> Any:
        if name in _RATES and "optimizer" in space:
            name = _for_optimizer(name, pick("optimizer", space["optimizer"]))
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


def _for_optimizer(rate: str, optimizer: int) -> str:
    """A rate's name in the study. Where optimizers share a range of rates, each still learns its own."""
    return f"{rate} of optimizer {optimizer}"


def _distribution(dimension: Range | Choice) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution(range(len(dimension.options)))
    if dimension.whole:
        return IntDistribution(int(dimension.low), int(dimension.high), dimension.log, int(dimension.step or 1))
    return FloatDistribution(dimension.low, dimension.high, dimension.log, dimension.step)


def _as_trial(attempt: Attempt, picks: Picks) -> FrozenTrial:
    running = attempt.status in UNFINISHED
    if "optimizer" in picks:
        _, optimizer = picks["optimizer"]
        picks = {_for_optimizer(name, optimizer) if name in _RATES else name: pick for name, pick in picks.items()}
    return create_trial(
        state=TrialState.RUNNING if running else TrialState.COMPLETE,
        value=None if running else cost_of(attempt),
        params={name: picked for name, (_, picked) in picks.items()},
        distributions={name: _distribution(dimension) for name, (dimension, _) in picks.items()},
    )
