"""A trial's history as the results that Tune is given, and back. It imports nothing of Ray's."""

import math
from typing import Any

from search.strategy.attempts import Attempt
from trainable.messages import SCORED, Progress

METRIC, MODE, TIME = "score", "min", "images_seen"

Result = dict[str, Any]


def as_results(progress: Progress) -> list[Result]:
    """One for each checkpoint. A trial that diverged or failed ends on one with no score, so that it can't win."""
    results: list[Result] = []
    best = math.inf
    for evaluation in progress.evaluations:
        best = min(best, evaluation.score)
        results.append(_result(len(results), evaluation.images, evaluation.score, best, evaluation.val_loss))
    if progress.status not in SCORED:
        results.append(_result(len(results), progress.images_seen, math.nan, math.nan, math.nan))
    if results:
        results[-1] |= {"status": progress.status, "diverged": progress.status == "diverged"}
    return results


def _result(index: int, images: int, score: float, best: float, val_loss: float) -> Result:
    return {
        METRIC: score,
        "best_score": best,
        "val_loss": val_loss,
        TIME: images,
        "diverged": False,
        "status": "running",
        "training_iteration": index + 1,  # Tune's own count would start again when a trial resumes
        "timesteps_total": images,  # TensorBoard's axis
    }


def observe(attempt: Attempt, result: Result, metric: str = METRIC, time: str = TIME) -> None:
    """Takes any trainable's result: of the keys above, it needs only the metric and the time."""
    if result.get("status") in ("failed", "out_of_memory"):
        attempt.status = result["status"]
    elif result.get("diverged") or not math.isfinite(result.get(metric, 0)):
        attempt.status = "diverged"
    elif metric in result and time in result:
        attempt.scores[result[time]] = result[metric]


def end(attempt: Attempt, error: bool = False) -> None:
    if attempt.status == "running":
        attempt.status = "failed" if error else "completed"
