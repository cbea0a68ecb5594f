"""Which file `watch` keeps, and when it says that a run has peaked, from four samples a checkpoint:
python -m benchmarks.beside.watching DIR design|unseen --shapes FOLDER

Each job has a usual run and a harsh one. Each run is watched three times, on other seeds, and once more without its
base model's samples. What `watch` would have said at each checkpoint is replayed from its records.
"""

import argparse
from contextlib import redirect_stdout, suppress
from itertools import product
from pathlib import Path
from statistics import fmean

import pandas

from benchmarks.beside.runs import VIEWS, run_of, truth_of, view_of
from benchmarks.hard.jobs import jobs_named
from search.cli import main as diffsweep
from search.store.files import Store
from search.store.results import Results
from search.verdict.course import NEARLY_THE_BEST, course_of
from search.verdict.decision import decide
from tests.support.isolation import isolate

TROUBLES = {"toybox": "few room messy words style pair", "shapes": "few room messy style pair"}
NUMBERS = {"design": 0, "unseen": 400}
LEAST_BEST = 0.2  # a run whose best has fewer right pictures has no file worth keeping
FALL = 0.15  # from a true peak to the mean of the checkpoints after it, of which there are two at least


def watched(root, job, folder):
    arguments = [root / f"{job.name}.yaml", folder, "--results", root / "results", "--set", f"name={folder.name}"]
    if not (root / "results" / folder.name / "report.html").exists():
        with (root / f"{folder.name}.log").open("w") as log, redirect_stdout(log), suppress(SystemExit):
            diffsweep(["watch", *map(str, arguments), "--once"])
    return Results.open(Store(root / "results" / folder.name))


def outcome(results, truth):
    shares, verdict = list(truth.values()), decide(results)
    best, peak, records = max(shares), shares.index(max(shares)), verdict.course.in_order
    courses = [course_of(records[: count + 1]) for count in range(len(records))]
    said = [course.trend == "peaked" for course in courses]
    stop = said.index(True) if any(said) else -1
    has_a_peak = peak < len(shares) - 2 and fmean(shares[peak + 1 :]) < best - FALL
    return {
        "kept": truth[verdict.winner.first.moment.number] / best,
        "last": shares[-1] / best,
        "kept if stopped": truth[courses[stop].peak.moment.number] / best,
        "checkpoints to the stop": stop % len(shares) + 1,
        "peak said in time": any(said[peak : peak + 3]) if has_a_peak else None,
        "peak said early": 0 <= stop < peak if has_a_peak else None,
        "stated chance": verdict.course.chances[verdict.winner.trial],
        "nearly the best": truth[verdict.winner.first.moment.number] >= NEARLY_THE_BEST * best,
        "said to diverge": bool(results.manifest.watched.divergence),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", choices=NUMBERS)
    parser.add_argument("--shapes", type=Path, required=True)
    given = parser.parse_args()
    root, rows = given.folder.resolve(), []
    root.mkdir(exist_ok=True)
    names = [f"{world}-{each}-{NUMBERS[given.jobs]}" for world in TROUBLES for each in TROUBLES[world].split()]
    for job, is_harsh in product(jobs_named(names, given.shapes.resolve(), None), (False, True)):
        run = run_of(root, job, is_harsh)
        if max((truth := truth_of(run, job)).values()) < LEAST_BEST:
            print(f"{run.name} is left out: it never learned.")
            continue
        for view, with_the_base in [*product(range(VIEWS), [True]), (0, False)]:
            results = watched(root, job, view_of(run, job, view, with_the_base))
            rows.append({"base": with_the_base, "harsh": is_harsh} | outcome(results, truth))
    table = pandas.DataFrame(rows).astype(float)
    for groups in (table.groupby("base"), table[table.base == 1].groupby("harsh")):
        print(groups.agg(["mean", "count"]).T.round(3).to_string())
    print(f"The worst kept file has {table[table.base == 1].kept.min():.0%} of the best one's right pictures.")


if __name__ == "__main__":
    isolate()
    main()
