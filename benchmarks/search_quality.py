"""The work that each search needs to find a near-best recipe, in full trials, replayed on benchmarks.search_tasks.

python -m benchmarks.search_quality unseen     the product beside its rivals; `design` takes the other half
python -m benchmarks.search_quality variants   the product with one rule taken out, on the design half
python -m benchmarks.search_quality earlier    with search.learn_from
python -m benchmarks.search_quality smaller    whether the best recipe at half the resolution carries over
"""

import sys
from contextlib import nullcontext
from functools import partial
from itertools import takewhile
from statistics import fmean, geometric_mean
from unittest.mock import patch

from benchmarks.replay import MOST_TRIALS, Table, gain, outcome, replay
from benchmarks.search_tasks import DESIGN, SMALLER, TASKS, UNSEEN
from benchmarks.searches import Rival, guided
from search.strategy import proposals, pruning, rate_walk

SEEDS, SLOTS = range(16), (1, 4)
RIVALS = [
    *(Rival("RandomSampler", first) for first in (0, 5, MOST_TRIALS)),
    Rival("TPESampler", 0),
    *(Rival("TPESampler", first, at_random_first=4) for first in (5, MOST_TRIALS)),
    *(Rival("GPSampler", first, at_random_first=4) for first in (5, MOST_TRIALS)),
]
# Each unseen task, with the design task that is most like it on the same model.
EARLIER = {"textures": "photos", "bunny": "cat", "fish": "sepia", "ghost": "bird", "cyanotype": "robot"}


def measure(name, tables, search, slots, budgets=()):
    """Prints the geometric means over seeds and tasks, and the mean regrets. Returns each task's cost."""
    outcomes = [[outcome(table, search(table, seed), slots, budgets) for seed in SEEDS] for table in tables]
    costs = [geometric_mean(cost for cost, *_ in each) for each in outcomes]
    _, *regrets = map(fmean, zip(*(each for task in outcomes for each in task), strict=True))
    by_task, missing = " ".join(f"{each:4.1f}" for each in costs), " ".join(f"{each:.1%}" for each in regrets)
    print(f"  {geometric_mean(costs):5.2f} ({by_task}) {missing}  {name}", flush=True)
    return costs


def beside_the_rivals(tasks, slot_counts):
    """The best rival is picked after the fact, from all its forms, on these very tasks."""
    tables = list(map(Table, tasks))
    for slots in slot_counts:
        print(f"{slots} at a time: cost ({', '.join(task.name for task in tasks)}), regret at 3, 5 and 10")
        ours = measure("diffsweep", tables, guided, slots, (3, 5, 10))
        best = min((measure(each, tables, each, slots, (3, 5, 10)) for each in RIVALS), key=geometric_mean)
        shares = [own / other for own, other in zip(ours, best, strict=True)]
        print(f"  of the best rival's cost: {geometric_mean(shares):.2f}, and {max(shares):.2f} on the worst task")


def diverged(table, seed, trials=16):
    """How many trials of a whole sweep do."""
    with patch.object(table, "run", wraps=table.run) as run:
        list(takewhile(lambda _: run.call_count < trials, replay(table, guided(table, seed), 1)))
    return sum(bool(table.run(*call.args)["diverged_at"]) for call in run.call_args_list)


def variants():
    tables = list(map(Table, DESIGN))
    without = {
        "as it is": nullcontext(),
        "no jump: a quarter of the rate after any failure": patch.multiple(rate_walk, _POWER=0, _OVER_THE_BEST=4),
        "no boundary": patch.object(proposals, "is_beyond_the_boundary", lambda *_: False),
        "no neighbours": patch.object(proposals, "neighbours", lambda *_: ()),
        "starting at the baseline's size": patch.object(proposals, "with_most_capacity", proposals.nearest),
        "only the diverged left out of a rung": patch.object(pruning, "_is_withdrawn", lambda one, _: not one.cost),
        "no pruning": patch("benchmarks.searches.pruning_reason", lambda *_: None),
    }
    for name, change in without.items():
        with change:
            for slots in SLOTS:
                measure(f"{name}, {slots} at a time", tables, guided, slots)
            print(f"  {fmean(diverged(table, seed) for table in tables for seed in SEEDS):.1f} of 16 trials diverge")


def earlier():
    def taught(factor, table, seed):
        teacher = Table(TASKS[EARLIER[table.task.name]])
        best = teacher.best["recipe"] | {"learning_rate": teacher.best["recipe"]["learning_rate"] * factor}
        return guided(table, seed, [teacher.baseline.model_copy(update=best)])

    tables = [Table(TASKS[name]) for name in EARLIER]
    for slots in SLOTS:
        print(f"{slots} at a time: cost ({', '.join(EARLIER)})")
        measure("with none", tables, guided, slots)
        for name, factor in {"with one": 1, "16 times too low": 1 / 16, "16 times too high": 16}.items():
            measure(name, tables, partial(taught, factor), slots)


def smaller():
    for name, task in SMALLER.items():
        full, found = Table(TASKS[name]), Table(task).best["recipe"]
        best = max(map(full.run, task.grid), key=gain)
        share = gain(full.run(found)) / gain(best)
        print(f"{name}: {found} is best when small, and has {share:.0%} of the gain of {best['recipe']} at full size")


if __name__ == "__main__":
    what, *slot_counts = sys.argv[1:]
    halves = {"design": DESIGN, "unseen": UNSEEN}
    if what in halves:
        beside_the_rivals(halves[what], list(map(int, slot_counts)) or SLOTS)
    else:
        {"variants": variants, "earlier": earlier, "smaller": smaller}[what]()
