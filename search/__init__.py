"""diffsweep's Python interface: `run` a sweep, `load` one, or `judge` pictures. All below this is internal."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from trainable.errors import InputError, SweepError

if TYPE_CHECKING:  # the functions import what they need, so that the command line starts at once
    from pandas import DataFrame
    from PIL.Image import Image
    from ray.tune import Callback
    from ray.tune.schedulers import TrialScheduler
    from ray.tune.search import SearchAlgorithm, Searcher

    from search.store.results import Results
    from search.verdict.decision import Verdict

    Pictures = str | os.PathLike[str] | Image | Sequence[str | os.PathLike[str] | Image]

__all__ = ["InputError", "SweepError", "SweepResults", "Winner", "judge", "load", "run"]


@dataclass(frozen=True)
class Winner:
    """The trial that won a sweep, or that leads it so far."""

    trial: int
    recipe: dict[str, Any]  # every key of `train`, or the few that a ranked file's weights show
    weights: Path  # of a model with two denoisers, those for high noise, with the others beside them


@dataclass(frozen=True, eq=False)
class SweepResults:
    """A sweep as `run` and `load` return it."""

    folder: Path
    trials: DataFrame  # with the columns of trials.csv
    winner: Winner | None
    verdict: str  # in five lines
    is_final: bool  # if not, `winner` only leads


def run(
    sweep: str | os.PathLike[str] | Mapping[str, Any],
    results: str | os.PathLike[str] | None = None,
    *,
    searcher: Searcher | SearchAlgorithm | None = None,
    scheduler: TrialScheduler | None = None,
    callbacks: Sequence[Callback] | None = None,
) -> SweepResults:
    """Runs a sweep or carries it on, as `diffsweep run` does, on the Ray that is initialised if one is.

    `sweep` is a file, the name of a bundled one, or a dict of the same keys. A `searcher` or `scheduler` of Tune's
    takes the place of the one that the sweep names, and is given the space, and a metric to minimise over
    `images_seen`: `score`, or `cost` where pictures decide.

    Raises `InputError` for a mistake in what it was given, and `SweepError` if the work can't go on.
    """
    from search import telemetry
    from search.driver import make_plan, run_sweep
    from search.planning.plan import with_a_number_of_trials
    from search.runner.ray.own_parts import OwnParts
    from search.runner.ray.start import ray_runner
    from search.store.locations import results_root
    from search.sweep_file.reader import find_sweep_file, read_sweep_dict, read_sweep_file

    telemetry.turn_off()
    file = read_sweep_dict(sweep) if isinstance(sweep, Mapping) else read_sweep_file(find_sweep_file(os.fspath(sweep)))
    if searcher is not None:
        file = with_a_number_of_trials(file)
    plan = make_plan(file, results_root(_given(results)))
    if searcher is not None or scheduler is not None or callbacks:
        from search.strategy.tune.choices import check_own

        check_own(plan, searcher, scheduler, callbacks or ())
    runner = ray_runner(os.environ.get("RAY_ADDRESS"), OwnParts(searcher, scheduler, callbacks or ()))
    return _public(*run_sweep(plan, runner))


def load(name: str, results: str | os.PathLike[str] | None = None) -> SweepResults:
    """A sweep as it stands, finished or not. It starts nothing and writes nothing."""
    from search.store.locations import find_sweep
    from search.store.results import Results
    from search.verdict.decision import decide

    sweep = Results.look_at(find_sweep(name, _given(results)))
    return _public(sweep, decide(sweep))


def judge(
    pictures: Pictures,
    photos: Pictures | Mapping[str, Pictures],
    prompts: str | Sequence[str] | None = None,
    *,
    base_pictures: Mapping[str, Pictures] | None = None,
    masks: Pictures | None = None,
    likeness_of: Literal["auto", "subject", "style", "face"] = "auto",
    likeness_model: str | None = None,
    face_model: str | None = None,
    prompt_model: str | None = None,
) -> DataFrame:
    """Judges pictures against your photos, as a sweep does, with no diffusion model.

    Pictures, photos and masks are paths, PIL images, or a folder. `photos` may also be a dict, with each subject's
    photos under the prompt that they were trained with. There is a prompt for each picture or one for all, and a mask
    for each photo. `base_pictures` has the base model's pictures of each prompt. The other arguments are those keys of
    `samples`.

    The table has a row for each picture, with its `likeness`, its `copying`, and with prompts its `prompt_following`.
    With `base_pictures` it has its `quality` and its worst `fault` too. Its `attrs` say what the likeness is of, what
    the photos' likeness to each other is, and which prompts couldn't be judged.
    """
    from search import telemetry

    telemetry.turn_off()
    from search.tools.judge_pictures import judge_pictures

    keys = {
        "likeness_of": likeness_of,
        "likeness_model": likeness_model,
        "face_model": face_model,
        "prompt_model": prompt_model,
    }
    given = {key: value for key, value in keys.items() if value}
    return judge_pictures(pictures, photos, prompts, base_pictures, masks, given)


def _given(results: str | os.PathLike[str] | None) -> Path | None:
    named = results or os.environ.get("DIFFSWEEP_RESULTS")
    return Path(named) if named else None


def _public(results: Results, verdict: Verdict) -> SweepResults:
    from search.output.best import winning_weights
    from search.output.ending import still_to_come
    from search.output.trials_csv import as_dataframe
    from search.output.verdict_lines import verdict_text

    best = verdict.winner and verdict.winner.first
    winner = Winner(best.trial, best.settings, winning_weights(results, best)[0]) if best else None
    is_final = not still_to_come(results, verdict)
    return SweepResults(
        results.folder, as_dataframe(results, verdict), winner, verdict_text(results, verdict), is_final
    )
