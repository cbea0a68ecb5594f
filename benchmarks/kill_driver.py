"""kill -9 of the driver at a random moment, once for each searcher with each scheduler.

python -m benchmarks.kill_driver [ATTEMPT...]      all twelve, or only these of 0 to 11
"""

import random
import re
import sys
import tempfile
import time
from pathlib import Path

import psutil
from ray.tune import ExperimentAnalysis

from search.store.files import Store
from search.store.results import Results
from tests.support import tiny
from tests.support.plans import write_sweep
from tests.support.processes import run, start, survivors, wait_until
from tests.support.sweeps import assert_mlflow_matches, rows

TRIALS = 8
SEARCHERS, SCHEDULERS = ("guided", "tpe", "random", "grid"), ("guided", "asha", "none")


def main(root, attempts):
    model, images, chance = (
        tiny.save("ddpm", root / "model"),
        tiny.pictures(root / "images"),
        random.Random(attempts[0]),
    )
    for attempt in attempts:
        search = {"trials": TRIALS, "max_images": 96, "min_images": 24, "validate_every": 24}
        search |= {"searcher": SEARCHERS[attempt % 4], "scheduler": SCHEDULERS[attempt % 3]}
        rates = (
            [1e-4 * 3**n for n in range(TRIALS - 1)] if search["searcher"] == "grid" else {"loguniform": [1e-4, 0.1]}
        )
        path = write_sweep(
            root / "sweep.yaml",
            model,
            images,
            name=f"kill-{attempt}",
            search=search,
            space={"learning_rate": rates},
            samples={"count": 0},
            resources={"concurrent_trials": 2 if attempt % 5 < 2 else 1, "cpus_per_worker": 1},
        )
        driver, folder, trial = start(path), root / "results" / f"kill-{attempt}", chance.randrange(-1, TRIALS)
        # A moment in a random trial, or, for -1, in the start-up.
        try:
            wait_until((folder / (f"trials/{trial:04}" if trial >= 0 else "sweep.json")).exists)
            time.sleep(chance.uniform(0, 1.5 if trial >= 0 else 15))
            started = psutil.Process(driver.pid).children(recursive=True)
        finally:
            driver.kill()
            driver.wait()
        finished = {
            number: record
            for number, record in Results.open(Store(folder)).records.items()
            if record.status != "running"
        }
        again = {int(number) for number in re.findall(r"\] trial (\d+) ", run(path))}
        assert not again & finished.keys() and len(rows(folder)) == TRIALS
        assert all(Results.open(Store(folder)).records[number] == record for number, record in finished.items())
        assert {row["status"] for row in rows(folder)} <= {"completed", "pruned", "diverged"}
        assert len({row["learning_rate"] for row in rows(folder)}) == TRIALS
        assert len(ExperimentAnalysis(folder / "tune").trials) == TRIALS
        assert_mlflow_matches(folder)
        assert not survivors(started, 90)
        print(
            f"{search['searcher']} with {search['scheduler']}: "
            f"{len(finished)} finished before, {len(again)} after; records and MLflow are whole",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), list(map(int, sys.argv[1:])) or range(12))
