"""`find-lr`: runs the range test on a plan, and draws it."""

from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from search.local import uses_gpu
from search.preflight import Plan
from trainable.bench import Bench
from trainable.files import replacing
from trainable.range_test import RatePoint, range_test, suggested_range

_LOWEST, _HIGHEST = (
    {"lora": 1e-6, "textual_inversion": 1e-5, "full": 1e-8},
    {"lora": 1.0, "textual_inversion": 10.0, "full": 1e-2},
)


def find_rates(plan: Plan, say: Callable[[str], None]) -> tuple[tuple[float, float] | None, Path]:
    recipe, points = plan.file.train.resolved(plan.file.search.seed), []
    for point in range_test(Bench(plan.setup, uses_gpu(plan)), recipe, _LOWEST[recipe.method], _HIGHEST[recipe.method]):
        points.append(point)
        say(f"rate {point.rate:.1e}  score {point.score:.4f}")
    rates, path = suggested_range(points), plan.folder / "find-lr.png"
    with replacing(path) as scratch:
        _plot(points, rates).savefig(scratch, format="png", dpi=130)
    return rates, path


def _plot(points: list[RatePoint], rates: tuple[float, float] | None) -> Figure:
    figure = Figure(figsize=(7, 5), layout="constrained")
    scores, losses = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    tried = [point.rate for point in points]
    scores.semilogx(tried, [point.score for point in points], "o-", color="#1c64c4")
    scores.axhline(1, color="grey", linestyle=":", label="the base model")
    if rates:
        scores.axvspan(*rates, color="#1a7f4b", alpha=0.15, label=f"search {rates[0]:g} to {rates[1]:g}")
        gain = 1 - min(point.score for point in points if point.score > 0)
        scores.set_ylim(1 - 1.2 * gain, 1 + gain)
    scores.set(ylabel="score (lower is better)", title="Learning-rate range test")
    scores.legend(frameon=False)
    losses.loglog(tried, [point.train_loss for point in points], color="grey")
    losses.set(xlabel="learning rate", ylabel="raw loss")
    return figure
