"""`find-lr`: runs the range test on a plan, and draws it."""

from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from search.planning.plan import Plan
from search.runner.in_process import warm_model_here
from search.store.files import Store
from trainable.data.own_output import RATE_PLOT
from trainable.errors import InputError
from trainable.training.range_test import RatePoint, range_test, suggested_range


def find_rates(plan: Plan, say: Callable[[str], None]) -> tuple[tuple[float, float] | None, Path]:
    recipe, points = plan.file.train.resolved(plan.file.search.seed), []
    if recipe.optimizer_spec.finds_its_rate:
        raise InputError(f"{recipe.optimizer} finds its own rate. Leave learning_rate at 1, or search 0.5 to 2.")
    warm = warm_model_here(plan, say)
    for point in range_test(warm, recipe, *recipe.method_spec.rates):
        points.append(point)
        say(f"rate {point.rate:.1e}  score {point.score:.4f}")
    rates, store = suggested_range(points), Store(plan.folder)
    with store.writing(RATE_PLOT) as scratch:
        _plot(points, rates).savefig(scratch, format="png", dpi=130)
    return rates, store.path(RATE_PLOT)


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
