"""A trial's history as the results that Tune is given. It imports nothing of Ray's."""

import math
from typing import Any

from trainable.messages import SCORED, Progress

MODE = "min"
TIME = "images_seen"
REPLY = "reply"  # the worker's whole reply, in the last result that it gave; the driver takes it out once recorded

Result = dict[str, Any]


def as_results(progress: Progress) -> list[Result]:
    """One result for each checkpoint. A trial that diverged or failed ends on one with no score, so it can't win.

    A checkpoint that only an earlier judge has seen has NaN for its quality and its cost. Another trainer's
    has NaN for its score.
    """
    costs, judgements = progress.costs, progress.judgements
    qualities = {images: judgement.quality for images, judgement in judgements.items()}
    results: list[Result] = []
    best = None
    for evaluation in progress.evaluations:
        if best is None or costs.get(evaluation.images, math.inf) < costs.get(best.images, math.inf):
            best = evaluation
        of_the_loss = {"score": evaluation.score, "best_score": best.score, "val_loss": evaluation.val_loss}
        measures: Result = {name: math.nan if value is None else value for name, value in of_the_loss.items()}
        if progress.objective.by_pictures:
            measures["quality"] = qualities.get(evaluation.images, math.nan)
            measures["best_quality"] = qualities.get(best.images, math.nan)
        measures["cost"] = costs.get(evaluation.images, math.nan)
        measures["best_cost"] = costs.get(best.images, math.nan)
        results.append(_result(progress, len(results) + 1, evaluation.images, measures))
    if progress.status not in SCORED:
        names = ["score", "best_score", "val_loss", "cost", "best_cost"]
        if progress.objective.by_pictures:
            names += ["quality", "best_quality"]
        results.append(_result(progress, len(results) + 1, progress.images_seen, dict.fromkeys(names, math.nan)))
    if results:
        results[-1] |= {"status": progress.status, "diverged": progress.status == "diverged"}
    return results


def trial_id(trial: int) -> str:
    """Tune's id for the trial of this number."""
    return f"{trial:04}"


def _result(progress: Progress, number: int, images: int, measures: Result) -> Result:
    return measures | {
        TIME: images,
        "diverged": False,
        "status": "running",
        "training_iteration": number,  # Tune's own count would start again when a trial resumes
        "timesteps_total": images,  # TensorBoard's axis
        "time_total_s": progress.seconds * images / max(1, progress.images_seen),  # Tune counts a live trial's itself
    }
