"""The report's charts, as SVG. No text of the user's is drawn in them."""

import io
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, NullLocator

from search.store.records import Record, base_quality_in
from search.verdict.course import Course, number_of
from trainable.evaluation.score import has_lost_its_gain

_WINNER = "#0b7a4b"
_COLOURS = {
    "completed": "#2563c9",
    "pruned": "#9aa3af",
    "diverged": "#d1342f",
    "running": "#d98a00",
    "interrupted": "#d98a00",
}
_MARKERS = {"completed": "o", "pruned": "v", "diverged": "x"}
_COLOURED = {"stable": "o", "peaked, then fell": "^"}  # with their markers
_UNCOLOURED: dict[str, dict[str, str]] = {
    "pruned": {"marker": "v", "facecolors": "none", "edgecolors": _COLOURS["pruned"]},
    "no gain": {"marker": "+", "color": "#8b3fb0"},
    "diverged": {"marker": "x", "color": _COLOURS["diverged"]},
}


def outcome(record: Record) -> str | None:
    """How a trial is drawn in a stability map, if it is."""
    if record.status not in ("completed", "pruned"):
        return "diverged" if record.status == "diverged" else None
    if record.value is None:
        return None
    if record.cost > 1:
        return "no gain"
    if record.status == "pruned":
        return "pruned"
    return "peaked, then fell" if has_lost_its_gain(list(record.costs.values())) else "stable"


def score_curves(records: list[Record], winner: Record | None) -> bytes | None:
    drawn = [
        record for record in records if record.status in _COLOURS and (record.costs or record.status == "diverged")
    ]
    if not drawn:
        return None
    figure, axes = _axes("images seen", _measure(records))
    top = _limit_scores(axes, [cost for record in drawn for cost in record.costs.values()], records)

    def curve(record: Record) -> list[tuple[int, float]]:
        points = [(0, 1.0), *((images, min(cost, top)) for images, cost in record.costs.items())]
        return [*points, (record.images_seen, top)] if record.status == "diverged" else points

    legend = []
    for status, colour in _COLOURS.items():
        if curves := [curve(record) for record in drawn if record.status == status]:
            axes.add_collection(
                LineCollection(
                    curves, colors=colour, linewidths=1, alpha=0.7, linestyles=":" if status == "diverged" else "-"
                )
            )
            axes.scatter(
                *zip(*(points[-1] for points in curves), strict=True),
                color=colour,
                marker=_MARKERS.get(status, "s"),
                s=22,
                clip_on=False,
            )
            legend.append(Line2D([], [], color=colour, marker=_MARKERS.get(status, "s"), markersize=4, label=status))
    for record in drawn:
        if record.trial == 0 and not (winner and winner.trial == 0):
            legend += axes.plot(
                *zip(*curve(record), strict=True), color="black", linestyle="--", linewidth=1.2, label="baseline"
            )
    if winner:
        legend += axes.plot(*zip(*curve(winner), strict=True), color=_WINNER, linewidth=2.6, label="winner")
    axes.set_xlim(0, 1.03 * max(record.images_seen for record in drawn))
    figure.legend(handles=legend, loc="outside upper center", ncols=5, frameon=False, fontsize=8, columnspacing=1)
    return _svg(figure)


def score_against_seconds(records: list[Record], winner: Record | None) -> bytes | None:
    scored = [record for record in records if record.value is not None]
    if len(scored) < 2:
        return None
    figure, axes = _axes("seconds", _measure(records))
    top = _limit_scores(axes, [record.cost for record in scored], records)
    for status, colour in _COLOURS.items():
        if points := [(record.seconds, min(record.cost, top)) for record in scored if record.status == status]:
            marker = _MARKERS.get(status, "s")
            axes.scatter(*zip(*points, strict=True), color=colour, marker=marker, s=24, label=status, clip_on=False)
    if winner:
        _ring(axes, winner.seconds, winner.cost)
    axes.set_xlim(left=0)
    figure.legend(loc="outside upper center", ncols=5, frameon=False, fontsize=8)
    return _svg(figure)


def stability_map(records: list[Record], winner: Record | None, key: str, label: str) -> bytes | None:
    """A chart of the rate against another key. It has only the winner's optimizer, whose rates are comparable."""
    optimizers = [record.recipe.optimizer for record in filter(None, [winner, *records])]
    alike = [record for record in records if record.recipe.optimizer == optimizers[0]]
    placed = [record for record in alike if record.recipe.learning_rate > 0 and outcome(record)]
    if len(placed) < 2:
        return None
    figure, axes = _axes(f"learning rate of {optimizers[0]}" if len(alike) < len(records) else "learning rate", label)
    axes.set(xscale="log", yscale="log")

    def places(chosen: list[Record]) -> tuple[list[float], list[int]]:
        return [record.recipe.learning_rate for record in chosen], [getattr(record.recipe, key) for record in chosen]

    by_outcome = {name: [record for record in placed if outcome(record) == name] for name in (*_COLOURED, *_UNCOLOURED)}
    costs = [record.cost for name in _COLOURED for record in by_outcome[name]]
    colours = ScalarMappable(Normalize(min([*costs, 0.999]), 1), "viridis")
    if costs:
        _label_costs(figure.colorbar(colours, ax=axes, label=_measure(records)).ax.yaxis, records)
    for name, chosen in by_outcome.items():
        if chosen and name in _COLOURED:
            filled = colours.to_rgba(np.array([record.cost for record in chosen]))
            style: dict[str, Any] = {"c": filled, "marker": _COLOURED[name], "edgecolors": "#555", "linewidths": 0.4}
            axes.scatter(*places(chosen), s=46, label=name, **style)
        elif chosen:
            axes.scatter(*places(chosen), s=46, linewidths=1.5, label=name, **_UNCOLOURED[name])
    if winner and winner.recipe.learning_rate > 0:
        _ring(axes, *places([winner]))
    values = sorted(set(places(placed)[1]))
    ticks = values[:: max(1, len(values) // 6)]
    axes.set_yticks(ticks, list(map(str, ticks)))
    axes.yaxis.set_minor_locator(NullLocator())
    _label_the_rates(axes, places(placed)[0])
    axes.margins(0.1)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8)
    return _svg(figure)


def _label_the_rates(axes: Any, rates: list[float]) -> None:
    """Labels a few round rates. Over a narrow range, a log axis would label so many that they overlap."""
    is_narrow = max(rates) / min(rates) < 100
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if is_narrow else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())


def course_of_a_run(course: Course, kept: Record | None) -> bytes:
    """Each checkpoint's quality, the smoothed line through them, and a ring around the one to keep."""
    records, moment = course.in_order, course.peak.moment
    figure, axes = _axes(moment.unit if moment else "", "quality")
    numbers = list(map(number_of, records))
    axes.scatter(numbers, [record.value for record in records], color=_COLOURS["completed"], s=22, label="samples")
    axes.plot(numbers, [course.smoothed[record.trial] for record in records], color="#555", label="smoothed")
    axes.axhline(course.peak.base_quality, color="#555", linewidth=0.6)
    if kept and kept.trial in {record.trial for record in records}:
        _ring(axes, number_of(kept), course.smoothed[kept.trial])
    axes.set_xlim(left=0)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8)
    return _svg(figure)


def _axes(x_label: str, y_label: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(5.2, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    axes.set_axisbelow(True)
    return figure, axes


def _measure(records: list[Record]) -> str:
    return "quality at checkpoints" if records[0].objective.by_pictures else "score (lower is better)"


def _label_costs(axis: Any, records: list[Record]) -> None:
    """Costs are what is drawn, and they are labelled in the objective's own terms."""
    if records[0].objective.by_pictures:
        base = base_quality_in(records)
        low, high = sorted(1 - cost + base for cost in axis.get_view_interval())
        qualities = [each for each in MaxNLocator(6).tick_values(low, high) if low <= each <= high]
        axis.set_ticks([1 - each + base for each in qualities], [f"{each:.3g}" for each in qualities])
        axis.set_inverted(True)


def _limit_scores(axes: Any, scores: list[float], records: list[Record]) -> float:
    """Scales the axis to the gains, which a diverged score would flatten. Anything worse is drawn at the edge."""
    gain = max(1 - min(scores, default=1), 0) or 0.5
    axes.set_ylim(1 - 1.08 * gain, 1 + 0.4 * gain)
    _label_costs(axes.yaxis, records)
    axes.axhline(1, color="#555", linewidth=0.6)
    edge = 1 + 0.4 * gain
    on_the_scale = [tick for tick in axes.get_yticks() if 1 - 1.08 * gain <= tick < edge - 0.15 * gain]
    labels = dict(zip(axes.get_yticks(), (label.get_text() for label in axes.get_yticklabels()), strict=True))
    axes.set_yticks([*on_the_scale, edge], [*(labels[tick] for tick in on_the_scale), "diverged,\nor far worse"])
    return edge


def _ring(axes: Any, x: Any, y: Any) -> None:
    axes.scatter(x, y, s=170, facecolors="none", edgecolors=_WINNER, linewidths=2, label="winner")


def _svg(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    return content.getvalue()
