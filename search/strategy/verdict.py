"""Which recipe won, and how sure that is."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from search.config.pictures import FEWEST_TO_TELL
from search.store.records import Record, Results
from trainable.evaluation.score import log_score
from trainable.messages import UNFINISHED

_RESAMPLES = 1000
_CONFIDENCE = (2.5, 97.5)
FINALISTS = 3


@dataclass(frozen=True)
class Contender:
    """A recipe: its first run, and its repeats on other seeds."""

    first: Record
    repeats: tuple[Record, ...] = ()

    @property
    def runs(self) -> list[Record]:
        return [self.first, *(repeat for repeat in self.repeats if repeat.status == "completed")]

    @cached_property
    def score(self) -> float:
        return fmean(run.best.score for run in self.runs if run.best)

    @cached_property
    def cost(self) -> float:
        return fmean(run.cost for run in self.runs)

    @property
    def value(self) -> float:
        """What it is judged by, in the objective's own terms: its quality if it has one, or else its score."""
        return fmean(run.quality.mean for run in self.runs if run.quality) if self.first.quality else self.score

    @property
    def beats_the_base_model(self) -> bool:
        low, high = self.interval
        return low > self.first.base_quality if self.first.quality else high < 1

    @property
    def seconds(self) -> float:
        return fmean(run.seconds for run in self.runs)

    @cached_property
    def resampled(self) -> np.ndarray:
        """Its value on redrawn images or pictures, and seeds. All recipes draw the same, so differences are paired."""
        by_run = np.array([_redrawn(run) for run in self.runs])
        seeds = np.random.default_rng(self.first.trial).integers(len(by_run), size=by_run.shape)
        return np.take_along_axis(by_run, seeds, axis=0).mean(axis=0)

    @property
    def interval(self) -> tuple[float, float]:
        low, high = np.percentile(self.resampled, _CONFIDENCE)
        return float(low), float(high)

    def ties_with(self, other: "Contender") -> bool:
        if self.first.quality and len(self.first.quality.pictures) < FEWEST_TO_TELL:
            return True
        low, high = np.percentile(self.resampled - other.resampled, _CONFIDENCE)
        return bool(low <= 1e-6 and high >= -1e-6)


@dataclass(frozen=True)
class Verdict:
    ranking: list[Contender]  # those that may win, the best first
    winner: Contender | None
    ties: list[Contender]  # the others that can't be told from the best
    baseline: Contender | None
    vetoes: dict[int, str]  # why a trial with a score may not win

    @property
    def finalists(self) -> list[Contender]:
        others = [each for each in self.ranking if each is not self.winner]
        return [self.winner, *others][:FINALISTS] if self.winner else []


def judge(results: Results) -> Verdict:
    records = list(results.records.values())
    repeats: dict[int | None, list[Record]] = {}
    for record in records:
        repeats.setdefault(record.repeat_of, []).append(record)
    scored = [
        Contender(record, tuple(repeats.get(record.trial, ())))
        for record in repeats.get(None, [])
        if record.score is not None
    ]
    limit = results.search.max_drift
    vetoes = {each.first.trial: reason for each in scored if (reason := _veto(each, limit))}
    ranking = sorted((each for each in scored if each.first.trial not in vetoes), key=lambda each: each.cost)
    baseline = next((each for each in scored if each.first.trial == 0), None)
    # Until a trial has ended, it may yet diverge.
    ranking = [each for each in ranking if each.first.status not in UNFINISHED]
    if not ranking:
        return Verdict([], None, [], baseline, vetoes)
    # The best of many single runs is flattered by luck, so once it has been repeated the choice is among the repeated.
    completed = [each for each in ranking if each.first.status == "completed"]
    luckiest = min(completed, key=lambda each: each.first.cost, default=None)
    confirmed = [each for each in ranking if len(each.runs) > 1] if luckiest and len(luckiest.runs) > 1 else []
    leader, *others = confirmed or ranking
    tied = [leader, *(each for each in others if each.first.status == "completed" and each.ties_with(leader))]
    # A few pictures tell few recipes apart, so there the best value is a better bet than the fastest.
    winner = leader if leader.first.quality else min(tied, key=lambda each: each.seconds)
    return Verdict(
        confirmed + [each for each in ranking if not confirmed or len(each.runs) == 1],
        winner,
        [each for each in tied if each is not winner],
        baseline,
        vetoes,
    )


def _redrawn(run: Record) -> np.ndarray:
    rows = len(run.quality.pictures if run.quality else run.base_losses)
    counts = np.random.default_rng(0).multinomial(rows, np.full(rows, 1 / rows), _RESAMPLES)
    if run.quality:
        return counts @ run.quality.pictures / rows
    assert run.best
    return np.exp(log_score((counts @ run.best.losses)[:, None], (counts @ run.base_losses)[:, None]))


def _veto(contender: Contender, max_drift: float | None) -> str | None:
    if diverged := [repeat for repeat in contender.repeats if repeat.status == "diverged"]:
        return f"it diverged on another seed (trial {diverged[0].trial})"
    drift = contender.first.inspection and contender.first.inspection.drift
    if max_drift and drift and drift > max_drift:
        return f"its drift of {drift:.3g} is over search.max_drift, {max_drift:g}"
    return None
