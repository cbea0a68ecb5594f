"""What one more trial costs through `diffsweep run`, on a tiny model, early and late in a sweep of 300.

python -m benchmarks.trial_cost WORKERS      with more than one, Tune starts a new process for most trials
"""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import tiny
from tests.support.plans import write_sweep
from tests.support.processes import start, wait_for_exit, wait_until
from tests.support.sweeps import rows


def megabytes_under(driver):
    total = 0
    for process in (driver, *driver.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 2**20


def main(root, workers):
    sections = {
        "space": {
            "learning_rate": {"loguniform": [1e-4, 1e-1]},
            "lora_rank": [2, 4, 8],
            "beta1": {"uniform": [0.8, 0.95]},
        },
        "search": {"trials": 301, "max_images": 4, "min_images": 2},
        "resources": {"concurrent_trials": workers, "cpus_per_worker": 1},
        "samples": {"count": 0},
    }
    path = write_sweep(
        root / "sweep.yaml", tiny.save("ddpm", root / "model"), tiny.pictures(root / "images"), **sections
    )
    driver, folder, marks = start(path), root / "results" / "sweep", {}
    for trial in (10, 30, 280, 300):
        wait_until(lambda trial=trial: (folder / "trials" / f"{trial:04}").exists(), 900)
        marks[trial] = time.perf_counter(), megabytes_under(psutil.Process(driver.pid))
    wait_for_exit(driver, path)
    for first, last in ((10, 30), (280, 300)):
        training = sum(float(row["seconds"]) for row in rows(folder)[first:last]) / 20
        print(
            f"trials {first} to {last}: {(marks[last][0] - marks[first][0]) / 20:.2f} s each, "
            f"{training:.2f} s of it training; {marks[last][1]:.0f} MiB in all processes"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]))
