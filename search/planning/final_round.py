"""The plan for what the finalists and the baseline go through once the search is over.

It follows from the settings, and never from how the sweep went, so equal settings give an equal round.
"""

import math
from dataclasses import dataclass

from search.planning.judging_plan import (
    MIN_PICTURES,
    TRAINED_IMAGE_PASSES,
    allowance,
    judging_passes,
    plan_judging,
)
from search.sweep_file.reader import SweepFile
from trainable.config import Budget
from trainable.data.dataset import Dataset
from trainable.formats.files import digest
from trainable.messages import JudgeSettings
from trainable.models.source import ModelSource

FINALISTS = 3
FINAL_ROUND = "final"  # starts the name of each such round

_OTHER_STRENGTHS = (1.3, 0.75)
_FIRST_HEAT = 0.6  # of a race's work, roughly, unless one candidate a trial takes more
_LARGEST_FIRST_HEAT = 0.8  # to make room for the few candidates that matter most
_FEW_CANDIDATES = 3  # two checkpoints, and a higher strength
_MAX_HEATS = 8
_DRIFT_PICTURES = 4
_MOST_TIES = 8
_FILES_IN_A_RACE = 4
_SETS_AMONG_FILES = 32


@dataclass(frozen=True)
class RacePlan:
    """The limits of a race. Its work is counted in sets of pictures, of which a candidate draws one in each heat."""

    sets: int = 0
    heats: int = 1
    candidates: int = 1  # that a trial enters, at most
    other_strengths: tuple[float, ...] = ()
    finalists: int = FINALISTS


@dataclass(frozen=True)
class FinalRound:
    """Samples and a check of the drift for each finalist, and where pictures decide, a race."""

    judging: JudgeSettings
    race: RacePlan | None
    passes: float  # that the finalists, the baseline and the base model take, at most
    ties: int = 0  # how many other trials may draw samples too, if they are undecided against the winner
    draws_anew: bool = True  # if not, since no model is loaded, it is the checkpoints' own round

    @property
    def name(self) -> str:
        """The name of this round in the records."""
        if not self.draws_anew:
            return self.judging.name
        candidates = self.race and (self.race.candidates, self.race.other_strengths)
        return f"{FINAL_ROUND}-{digest(self.judging.name, candidates)[:8]}"


def plan_race(file: SweepFile, model: ModelSource, budget: Budget, judging: JudgeSettings, trials: int) -> FinalRound:
    """Plans the final round where pictures decide, which takes about the work of one trial."""
    method = file.train.method_spec
    entrants = min(FINALISTS + 1, trials)  # with the baseline
    passes_a_set = judging_passes(judging, model.family)
    affordable_sets = budget.max_images * TRAINED_IMAGE_PASSES // passes_a_set + len(budget.checkpoints)

    strengths = _OTHER_STRENGTHS if method.strength_marker else ()
    kept_checkpoints = 1 if method.whole_model else 2
    candidates = min(kept_checkpoints + len(strengths), _affordable_candidates(affordable_sets, entrants))

    most_useful_sets = entrants * (_MAX_HEATS + candidates)
    sets = min(max(affordable_sets, entrants), most_useful_sets)
    passes = sets * passes_a_set + _drift_passes(file, model, budget, entrants * candidates)
    return FinalRound(judging, RacePlan(sets, _MAX_HEATS, candidates, strengths), passes)


def _affordable_candidates(sets: int, entrants: int) -> int:
    """How many candidates each trial may enter, if the first heat is to leave some of these sets for the others."""
    usual = round(_FIRST_HEAT * sets / entrants)
    at_a_stretch = min(_FEW_CANDIDATES, math.floor(_LARGEST_FIRST_HEAT * sets / entrants))
    return max(1, usual, at_a_stretch)


def plan_ranking(judging: JudgeSettings) -> FinalRound:
    """Plans the final round among ranked files."""
    race = RacePlan(_SETS_AMONG_FILES, _MAX_HEATS, 1 + len(_OTHER_STRENGTHS), _OTHER_STRENGTHS, _FILES_IN_A_RACE)
    return FinalRound(judging, race, passes=0)


def plan_samples(file: SweepFile, model: ModelSource, data: Dataset, budget: Budget, trials: int) -> FinalRound | None:
    """Plans the final round where the loss decides. Returns None if there is nothing to draw or to check."""
    samples = file.samples
    adapters = min(FINALISTS + 1, trials)  # with the baseline
    sets = adapters + 1  # the base model draws too
    prunes = file.search.scheduler != "none"
    allowed_passes = allowance(budget.max_images + (trials - 1) * budget.images_expected(trials, prunes))
    drift_passes = _drift_passes(file, model, budget, adapters)

    count = samples.count
    if count is None:
        passes_a_picture = judging_passes(plan_judging(file, model, data, 1), model.family)
        affordable = int((allowed_passes - drift_passes) // (passes_a_picture * sets))
        fewest = 1 if samples.likeness else 0
        count = len(samples.prompts) or max(min(MIN_PICTURES, affordable), fewest)
    if not count and not file.search.max_drift:
        return None

    judging = plan_judging(file, model, data, count)
    passes_a_set = judging_passes(judging, model.family)
    passes = drift_passes + sets * passes_a_set
    ties = _MOST_TIES if count else 0
    if count and samples.count is None:
        passes_left = max(0, allowed_passes - passes)
        ties = min(ties, int(passes_left // (passes_a_set + drift_passes / adapters)))
    return FinalRound(judging, None, passes, ties)


def _drift_passes(file: SweepFile, model: ModelSource, budget: Budget, adapters: int) -> int:
    """The work of measuring so many adapters' drift: a few pictures are drawn once, and then scored for each."""
    drawing = file.samples.steps * model.family.sampling_passes
    scoring = 2 * adapters * budget.noise_levels
    return _DRIFT_PICTURES * (drawing + scoring)
