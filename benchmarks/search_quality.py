"""The work of a whole sweep, in full trainings, and what it leaves ungained, replayed on benchmarks.search_tasks.

python -m benchmarks.search_quality unseen [SLOTS...]   the product beside its rivals; `design` takes the other tasks
python -m benchmarks.search_quality variants            the product with one rule taken out, on the design tasks
python -m benchmarks.search_quality smaller             whether the best recipe at half the resolution carries over
"""

import sys
from contextlib import nullcontext
from statistics import fmean, quantiles
from unittest.mock import patch

from benchmarks.replay import MOST_TRIALS, MOST_WORK, Table, gain, replay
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
BUDGETS = [quarters / 4 for quarters in range(4, 4 * MOST_WORK)]


def endings(tables, slots):
    """How each of the product's sweeps ends, for each task and seed."""
    return [[list(replay(table, guided(table, seed), slots))[-1] for seed in SEEDS] for table in tables]


def show(name, ends_by_task):
    works, regrets = ([fmean(end[part] for end in ends) for ends in ends_by_task] for part in (0, 1))
    by_task = " ".join(f"{work:.1f}/{regret:.0%}" for work, regret in zip(works, regrets, strict=True))
    print(f"  work {fmean(works):.2f}, regret {fmean(regrets):.1%} ({by_task})  {name}", flush=True)
    return fmean(regrets)


def regret_within(moments, budget):
    return next((moment.regret for moment in reversed(moments) if moment.work <= budget + 1e-9), 1.0)


def until_it_has_the_best(moments):
    """A rival's later trials can't change its regret, and take long to replay."""
    for moment in moments:
        yield moment
        if moment.regret <= 0 and moment.work > 10:
            return


def beside_the_rivals(tasks, slot_counts):
    """Each rival is given the very work that the product took, on that task and seed."""
    tables = list(map(Table, tasks))
    for slots in slot_counts:
        print(f"{slots} at a time ({', '.join(task.name for task in tasks)})")
        ours = endings(tables, slots)
        our_regret = show("diffsweep", ours)
        works = [end.work for ends in ours for end in ends]
        searching = [end.work - 1 - table.final_round for table, ends in zip(tables, ours, strict=True) for end in ends]
        least, *_, most = quantiles(searching, n=10)
        print(f"  the longest sweep takes {max(works):.1f}, and four searches of five {least:.1f} to {most:.1f}")
        for rival in RIVALS:
            runs = [
                list(until_it_has_the_best(replay(table, rival(table, seed), slots)))
                for table in tables
                for seed in SEEDS
            ]
            regret = fmean(map(regret_within, runs, works))
            enough = (budget for budget in BUDGETS if fmean(regret_within(run, budget) for run in runs) <= our_regret)
            print(f"  regret {regret:.1%}; it needs {next(enough, f'over {MOST_WORK}')} to match  {rival}", flush=True)


def variants():
    tables = list(map(Table, DESIGN))

    def at_the_baseline(space, baseline, _):
        return proposals.nearest(space, baseline)

    def never(*_):
        return None

    without = {
        "as it is": nullcontext(),
        "starting at the baseline's size": patch.object(proposals, "starting_point", at_the_baseline),
        "no jump: a quarter of the rate after any failure": patch.multiple(rate_walk, _POWER=0, _OVER_THE_BEST=4),
        "a trial on both sides of the best rate": patch.object(rate_walk.Walk, "_open_sides", rate_walk.Walk._beside),
        "only ASHA keeps trials short": patch.object(pruning, "reason_to_keep_it_short", lambda *_: None),
        "no end at a peak": patch.object(pruning, "has_peaked", lambda _: False),
        "only the diverged left out of a rung": patch.object(pruning, "_is_withdrawn", lambda one, _: not one.cost),
        "no pruning": patch.multiple(pruning, pruning_reason=never, reason_to_keep_it_short=never),
    }
    for name, change in without.items():
        with change:
            show(name, endings(tables, slots=1))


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
        {"variants": variants, "smaller": smaller}[what]()
