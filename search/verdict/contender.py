"""A recipe's value, and how far it can be trusted: other images, and another seed, would each have given another.

"Better" is asked for four purposes, each case by case:

    clearly_beats       a claim about a recipe, so it allows for the seed too
    draws_better_than   to drop a trial from the race, where only these very weights matter
    unseats             to replace an earlier winner
    shows_a_lead        to replace a trial's last checkpoint, or its full strength
"""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
from scipy.special import stdtrit

from search.planning.judging_plan import MIN_PICTURES
from search.store.records import Record
from search.strategy.attempts import SEED_SPREAD
from trainable.data.held_out import MIN_HELD_OUT
from trainable.evaluation.score import has_lost_its_gain, log_score
from trainable.messages import Evaluation, Judgement

_CONFIDENCE = 0.975  # on each side, for 95%
_CONFIDENCE_IN_A_RACE = 0.99  # which picks its leader on the same pictures, and looks again after each heat
_CONFIDENCE_TO_UNSEAT = 0.95  # an earlier winner, which has the luck that chose it on its side already
_ASSUMED_REPEATS = 2  # that the usual spread of seeds counts for, beside a recipe's own repeats


@dataclass(frozen=True)
class Contender:
    """A recipe: its first run, and its repeats on other seeds. A run counts by its final round, once it has had one."""

    first: Record
    held_out: int  # images
    repeats: tuple[Record, ...] = ()
    awaits_a_race: bool = False  # so that its value is from the very pictures that chose it, and claims nothing
    is_defending: bool = False  # its win from before the latest trials or files

    @property
    def trial(self) -> int:
        """The number of its first run."""
        return self.first.trial

    @property
    def runs(self) -> list[Record]:
        """The first run, and each repeat that has ended and was judged as that was."""
        ended = [repeat for repeat in self.repeats if repeat.status == "completed" and repeat.value is not None]
        alike = [run for run in ended if (run.strength, self._cases_of(run)) == (self.first.strength, self.cases)]
        return [self.first, *alike]

    @cached_property
    def cost(self) -> float:
        """The mean of its runs' costs."""
        return fmean(map(cost_of, self.runs))

    @property
    def value(self) -> float:
        """What it is judged by, in the objective's own terms: its quality if it has one, or else its score."""
        return self.first.objective.value_of(self.cost, self.first.base_quality)

    @property
    def cases(self) -> int:
        """How many pictures or held-out images each run was judged on."""
        return self._cases_of(self.first)

    @property
    def has_enough_cases(self) -> bool:
        """Whether it was judged on enough fair cases to be given an interval."""
        return not self.awaits_a_race and self.cases >= (MIN_PICTURES if self._by_pictures else MIN_HELD_OUT)

    @property
    def is_stable(self) -> bool:
        """Whether each of its runs trained to the end, and still had most of its gain there."""
        return self.first.status == "completed" and all(map(kept_its_gain, self.runs))

    @property
    def margin(self) -> float:
        """Half of its 95% interval."""
        return _margin(self._case_costs, self._seed_variance) if self.has_enough_cases else math.inf

    @property
    def beats_the_base_model(self) -> bool:
        """Whether its whole interval is better than the base model."""
        return self.cost + self.margin < 1

    def clearly_beats(self, other: "Contender") -> bool:
        """Whether its recipe is better beyond doubt, whatever the cases and the seed."""
        confidence = _CONFIDENCE_IN_A_RACE if self._by_pictures else _CONFIDENCE
        return self._leads(other, self._seed_variance + other._seed_variance, confidence)

    def draws_better_than(self, other: "Contender") -> bool:
        """Whether these very weights are better beyond doubt, though another seed might turn that round."""
        return self._leads(other, 0, _CONFIDENCE)

    def unseats(self, defender: "Contender") -> bool:
        """Whether its pictures show it to be better than an earlier winner's."""
        return self._leads(defender, 0, _CONFIDENCE_TO_UNSEAT)

    def is_undecided_against(self, other: "Contender") -> bool:
        """Whether the two were measured against each other, and neither is clearly better. They may still differ."""
        were_measured = self.has_enough_cases and other.has_enough_cases
        return were_measured and not self.clearly_beats(other) and not other.clearly_beats(self)

    def _leads(self, other: "Contender", seed_variance: float, confidence: float) -> bool:
        """The difference is taken case by case, on those that both saw."""
        if not (self.has_enough_cases and other.has_enough_cases):
            return False
        shared = min(self.cases, other.cases)
        leads = other._case_costs[:shared] - self._case_costs[:shared]
        lead = other.cost - self.cost if self.cases == other.cases else leads.mean()
        return bool(lead > _margin(leads, seed_variance, confidence))

    @property
    def _by_pictures(self) -> bool:
        return self.first.objective.by_pictures

    def _cases_of(self, run: Record) -> int:
        return len(_pictures_of(run).qualities) if self._by_pictures else self.held_out

    @cached_property
    def _case_costs(self) -> np.ndarray:
        return np.mean([_by_case(run, self.cases) for run in self.runs], axis=0)

    @cached_property
    def _seed_variance(self) -> float:
        """The variance, from seed to seed, of the mean of its runs. A ranked file stands for no recipe, so has none."""
        if self.first.source:
            return 0.0
        assumed = _ASSUMED_REPEATS * (SEED_SPREAD * (1 - self.cost)) ** 2
        seen = sum((cost_of(run) - self.cost) ** 2 for run in self.runs)
        return (assumed + seen) / (_ASSUMED_REPEATS + len(self.runs) - 1) / len(self.runs)


def cost_of(run: Record) -> float:
    """The cost by which a run counts in the verdict."""
    if run.objective.by_pictures:
        return _pictures_of(run).cost
    return run.scores[run.weights.images]


def shows_a_lead(one: Judgement, other: Judgement, confidence: float = _CONFIDENCE) -> bool:
    """Whether one judgement's pictures are better than another's of the same seeds, by more than luck would explain."""
    if len(one.qualities) != len(other.qualities) or len(one.qualities) < MIN_PICTURES:
        return False
    leads = np.subtract(one.qualities, other.qualities)
    return bool(leads.mean() > _margin(leads, 0, confidence))


def kept_its_gain(run: Record) -> bool:
    """Whether a run is known to have had most of its gain still at its latest checkpoint."""
    costs = run.costs
    return bool(run.evaluations) and run.evaluations[-1].images in costs and not has_lost_its_gain(list(costs.values()))


def _evaluation_of(run: Record) -> Evaluation:
    return next(evaluation for evaluation in run.evaluations if evaluation.images == run.weights.images)


def _pictures_of(run: Record) -> Judgement:
    """Those of the final round, or until then, of its checkpoint."""
    return run.final or run.judgements.get(run.weights.images) or run.judgements[run.kept_images]


def _by_case(run: Record, cases: int) -> np.ndarray:
    """Each case's part in the run's cost. A score is no plain mean, so these are the jackknife's (Tukey 1958)."""
    if run.objective.by_pictures:
        return -np.array(_pictures_of(run).qualities)
    evaluation = _evaluation_of(run)
    without_each = log_score(_leave_one_out(evaluation.losses, cases), _leave_one_out(run.base_losses, cases))
    return cases * cost_of(run) - (cases - 1) * np.exp(without_each)


def _leave_one_out(losses: list[list[float]], held_out: int) -> np.ndarray:
    """For each held-out image, a grid of one row: the sum of all the other images' losses."""
    by_image = np.array(losses).reshape(held_out, -1, len(losses[0])).sum(1)
    return (by_image.sum(0) - by_image)[:, None]


def _margin(by_case: np.ndarray, seed_variance: float, confidence: float = _CONFIDENCE) -> float:
    """Half of an interval, which Student's t widens for few cases."""
    of_cases = stdtrit(len(by_case) - 1, confidence) * by_case.std(ddof=1) / math.sqrt(len(by_case))
    return math.hypot(of_cases, stdtrit(math.inf, _CONFIDENCE) * math.sqrt(seed_variance))
