"""kill -9 of the driver at ten random moments, each in a sweep of its own.

python -m benchmarks.kill_driver [ATTEMPT...]      all ten, or only these of 0 to 9
"""

import random
import re
import sys
import tempfile
import time
from pathlib import Path

import psutil

from search.records import Results
from tests import tiny
from tests.support import assert_mlflow_matches, rows, run, start, survivors, wait_until, write_sweep

TRIALS = 8


def main(root, attempts):
    model, images, chance = (
        tiny.save("ddpm", root / "model"),
        tiny.pictures(root / "images"),
        random.Random(attempts[0]),
    )
    for attempt in attempts:
        search = {"trials": TRIALS, "max_images": 96, "min_images": 24, "validate_every": 24}
        path = write_sweep(
            root / "sweep.yaml",
            model,
            images,
            name=f"kill-{attempt}",
            search=search,
            space={"learning_rate": {"loguniform": [1e-4, 0.1]}},
            samples={"count": 0},
            resources={"concurrent_trials": 2 if attempt % 3 == 0 else 1, "cpus_per_worker": 1},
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
            number: record for number, record in Results.open(folder).records.items() if record.status != "running"
        }
        again = {int(number) for number in re.findall(r"\] trial (\d+) ", run(path))}
        assert not again & finished.keys() and len(rows(folder)) == TRIALS
        assert all(Results.open(folder).records[number] == record for number, record in finished.items())
        assert {row["status"] for row in rows(folder)} <= {"completed", "pruned", "diverged"}
        assert_mlflow_matches(folder)
        assert not survivors(started, 90)
        print(
            f"kill {attempt + 1}: {len(finished)} finished before, {len(again)} after; records and MLflow are whole",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), list(map(int, sys.argv[1:])) or range(10))
