"""A trial's history as the results that Tune is given, and back. It imports nothing of Ray's."""

import math
from typing import Any

from search.strategy.attempts import Attempt
from trainable.messages import SCORED, Progress

METRIC, MODE, TIME = "score", "min", "images_seen"

_MEASURES = ("score", "best_score", "val_loss", "quality", "best_quality", "cost")

Result = dict[str, Any]


def as_results(progress: Progress) -> list[Result]:
    """One for each checkpoint. A trial that diverged or failed ends on one with no score, so that it can't win."""
    results: list[Result] = []
    best = None
    for number, evaluation in enumerate(progress.evaluations, 1):
        best = min(best or evaluation, evaluation, key=progress.cost_of)
        measures = {"score": evaluation.score, "best_score": best.score, "val_loss": evaluation.val_loss}
        if evaluation.quality and best.quality:
            measures |= {"quality": evaluation.quality.mean, "best_quality": best.quality.mean}
        results.append(_result(number, evaluation.images, measures | {"cost": progress.cost_of(evaluation)}))
    if progress.status not in SCORED:
        names = [name for name in _MEASURES if "quality" not in name or (results and name in results[0])]
        results.append(_result(len(results) + 1, progress.images_seen, dict.fromkeys(names, math.nan)))
    for result in results:  # Tune counts its own for a live trial
        result["time_total_s"] = progress.seconds * result[TIME] / max(1, progress.images_seen)
    if results:
        results[-1] |= {"status": progress.status, "diverged": progress.status == "diverged"}
    return results


def steering_metric(objective: str) -> str:
    """What searchers and schedulers minimise."""
    return METRIC if objective == "loss" else "cost"


def _result(number: int, images: int, measures: dict[str, float]) -> Result:
    return measures | {
        TIME: images,
        "diverged": False,
        "status": "running",
        "training_iteration": number,  # Tune's own count would start again when a trial resumes
        "timesteps_total": images,  # TensorBoard's axis
    }


def observe(attempt: Attempt, result: Result, metric: str = METRIC, time: str = TIME) -> None:
    """Takes any trainable's result: of the keys above, it needs only the metric and the time."""
    attempt.images = result.get(time, attempt.images)
    if result.get("status") in ("failed", "out_of_memory"):
        attempt.status = result["status"]
    elif result.get("diverged") or not math.isfinite(result.get(metric, 0)):
        attempt.status = "diverged"
    elif metric in result and time in result:
        attempt.scores[result[time]] = result[metric]
        if metric == "cost" and "quality" in result:
            attempt.base_quality = result["quality"] + result["cost"] - 1


def end(attempt: Attempt, error: bool = False) -> None:
    if attempt.status == "running":
        attempt.status = "failed" if error else "completed"
