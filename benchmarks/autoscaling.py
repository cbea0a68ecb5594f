"""A sweep on Ray's test autoscaler, from no workers: it prints the nodes as they come and go.

python -m benchmarks.autoscaling [1|2]      the autoscaler's version
"""

# ruff: noqa: E402
from tests.support.isolation import isolate

isolate()  # before anything imports Ray or MLflow

import os
import sys
import tempfile
import time
from pathlib import Path

import ray

from tests.support import tiny
from tests.support.cluster import Cluster
from tests.support.plans import write_sweep
from tests.support.processes import end, start
from tests.support.sweeps import rows


def main(root, version):
    # The baseline runs to its end, long after the others are pruned.
    search = {"trials": 4, "max_images": 12_000, "min_images": 400, "reduction_factor": 30}
    sections = {"search": search, "space": {"learning_rate": {"uniform": [1e-7, 1e-6]}}, "samples": {"count": 0}}
    path = write_sweep(
        root / "sweep.yaml", tiny.save("ddpm", root / "model"), tiny.pictures(root / "images"), **sections
    )
    with Cluster(root / "home") as cluster:
        address = cluster.start_autoscaling({"CPU": 1, "GPU": 1}, most=2, version=version)
        os.environ["HOME"] = str(cluster.home)  # which has its token
        ray.init(address, logging_level="ERROR", log_to_driver=False)
        driver, started, said = start(path, "--address", address, env=cluster.environment), time.monotonic(), None
        cluster.callback(end, driver)
        while driver.poll() is None:
            statuses = [row["status"] for row in rows(root / "results" / "sweep")]
            if (now := f"{ray.cluster_resources().get('GPU', 0):g} workers up; trials {statuses}") != said:
                print(f"{time.monotonic() - started:4.0f} s: {(said := now)}", flush=True)
            time.sleep(1)
        ray.shutdown()
    print(path.with_suffix(".log").read_text())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int((sys.argv[1:] or [2])[0]))
