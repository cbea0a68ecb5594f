"""A whole sweep on Ray, judged by pictures, whose worker is killed: python -m benchmarks.sweep_with_a_fault

It uses a GPU if there is one. Its likeness model is tiny and random, so that it needs no network.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import search
from search.store.files import Store
from search.store.results import Results
from tests.support import ROOT, tiny
from tests.support.isolation import isolate
from tests.support.processes import actors, end, wait_until
from tests.support.sweeps import assert_mlflow_matches, rows


def main(root):
    has_a_gpu = torch.cuda.is_available()
    settings = {
        "search.trials": 4,
        "search.max_images": 384,
        "resources.concurrent_trials": 1,
        "samples.likeness_model": tiny.dino(root / "dino"),
        "train.mixed_precision": "bf16" if has_a_gpu else "no",
    }
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    file, folder = shutil.copy(ROOT / "spaces" / "cat.yaml", root), root / "results" / "cat"
    driver = subprocess.Popen([sys.executable, "-m", "search", "run", file, *flags], cwd=root)

    def is_midway():
        assert driver.poll() is None, "The sweep ended before the fault."
        return any(row["status"] == "running" and int(row["images_seen"]) for row in rows(folder))

    try:
        wait_until(is_midway)
        actors(driver, "RayTrainWorker")[0].kill()
        print("Killed the worker.")
        assert driver.wait() == 0
    finally:
        end(driver)
    records = Results.open(Store(folder)).records.values()
    assert len(records) == 4 and any(record.retries for record in records)
    assert all(record.status in ("completed", "pruned", "diverged") for record in records)
    assert search.load("cat", folder.parent).is_final
    assert_mlflow_matches(folder)
    print(f"No trial was lost, on the {'GPU' if has_a_gpu else 'CPU'}.")


if __name__ == "__main__":
    isolate()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
