"""One sweep on two nodes, with a bucket and an MLflow server, through many seeded faults. It needs `minio`.

python -m benchmarks.faults [FAULTS] [SEED]

Each fault comes once the sweep has made progress since the last. In the end no trial may have been lost or repeated:
each must have the scores that it gets with no faults, and its record must not have changed since it ended.
"""

# ruff: noqa: E402
from tests.support.isolation import isolate

isolate()  # before anything imports Ray or MLflow

import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from search.store.bucket_store import store_at
from search.store.results import Results
from tests.support import tiny
from tests.support.cluster import Cluster
from tests.support.plans import finish, plan_of, write_sweep
from tests.support.processes import RELAY, MlflowServer, actors, end, start, wait_for_exit, wait_until
from tests.support.s3 import S3Server
from tests.support.sweeps import assert_mlflow_matches
from trainable.formats.buckets import expect_answers, fetch, mirror_of
from trainable.messages import UNFINISHED
from trainable.runtime.worker import Worker

RESULTS = "s3://sweeps/results"
SHARES = {"driver": 8, "worker": 20, "relay": 24, "node": 8, "store": 25, "mlflow": 15}  # of a hundred


class Rig(ExitStack):
    """Each fault is the method of its name."""

    def __init__(self, root, chance):
        super().__init__()
        self.root, self.chance, self.ended, self.logs = root, chance, {}, []
        self.s3, self.tracking = (
            self.enter_context(S3Server(root / "s3")),
            self.enter_context(MlflowServer(root / "mlflow")),
        )
        os.environ.update(self.s3.environment, MLFLOW_TRACKING_URI=self.tracking.uri)
        self.cluster = self.enter_context(Cluster(root / "home"))
        self.address, self.kill_a_node = self.cluster.start_two_nodes(replaced=True)
        self.path = write_sweep(
            root / "sweep.yaml",
            tiny.save("ddpm", root / "model"),
            tiny.pictures(root / "images"),
            search={"trials": 5000, "max_images": 192, "min_images": 96, "validate_every": 48},
            space={"learning_rate": {"loguniform": [1e-4, 0.03]}, "lora_rank": [2, 4]},
            samples={"count": 0},
        )
        self.bucket = store_at(mirror_of(RESULTS) / "sweep")
        expect_answers(self.bucket.folder)
        self.start_a_driver()
        self.callback(lambda: end(self.process))

    def start_a_driver(self, *flags):
        """Each on a machine of its own."""
        environment = self.cluster.environment | {"XDG_CACHE_HOME": str(self.root / f"machine-{len(self.logs)}")}
        self.process = start(self.path, "--address", self.address, "--results", RESULTS, *flags, env=environment)

    def log(self):
        return self.path.with_suffix(".log").read_text()

    def wait_for_progress(self):
        """Until a trial has ended, with none still waiting to go on from an earlier fault."""
        known = len(self.log())

        def has_moved_on():
            assert self.process.poll() is None, self.log()[-3000:]
            latest = dict(re.findall(r"\] trial (\d+) (\w+)", text := self.log()))
            troubled = set(re.findall(r"\] trial (\d+) (?:interrupted|resumed)", text))
            is_clear = all(latest[each] in ("completed", "pruned", "diverged") for each in troubled)
            return is_clear and re.search(r"\] trial \d+ (completed|pruned)", text[known:])

        wait_until(has_moved_on, 600)
        time.sleep(self.chance.uniform(0, 1.5))

    def note_what_has_ended(self):
        records = Results.open(self.bucket).records
        self.ended = {number: each for number, each in records.items() if each.status not in UNFINISHED} | self.ended
        return records

    def driver(self, *flags):
        self.process.kill()
        self.process.wait()
        self.logs.append(self.log())
        self.note_what_has_ended()
        self.start_a_driver(*flags)

    def worker(self):
        self._kill_one("RayTrainWorker")

    def relay(self):
        self._kill_one(RELAY)

    def node(self):
        self.kill_a_node()

    def store(self):
        self._outage(self.s3)

    def mlflow(self):
        self._outage(self.tracking)

    def _kill_one(self, name):
        with suppress(psutil.NoSuchProcess):
            self.chance.choice(wait_until(lambda: actors(self.cluster.nodes, name))).kill()

    def _outage(self, server):
        server.__exit__()
        time.sleep(self.chance.uniform(1, 6))
        server.__enter__()


def check(rig, trials):
    records = Results.open(rig.bucket).records
    assert list(records) == list(range(trials)), "a trial is missing"
    assert not [each for each in records.values() if each.status not in ("completed", "pruned", "diverged")]
    assert all(records[number] == each for number, each in rig.ended.items()), "an ended trial has changed"
    endings = Counter(re.findall(r"\] trial (\d+) (?:completed|pruned|diverged)", "".join(rig.logs)))
    assert max(endings.values()) == 1 and len({each.recipe.model_dump_json() for each in records.values()}) == trials
    assert_mlflow_matches(fetch(rig.bucket.folder), rig.tracking.uri)
    worker = Worker(plan_of(rig.path).setup, use_gpu=False)
    disturbed = {int(each) for each in re.findall(r"\] trial (\d+) (?:interrupted|resumed)", "".join(rig.logs))}
    for record in map(records.get, sorted(disturbed)):
        calm = finish(worker, record.recipe, rig.root / "calm" / str(record.trial))
        assert record.evaluations == calm.evaluations[: len(record.evaluations)], f"trial {record.trial} differs"
    return len(disturbed)


def main(count=100, seed=0):
    chance, started = random.Random(seed), time.monotonic()
    faults = chance.sample([*Counter(SHARES).elements()] * -(-count // 100), count)
    with tempfile.TemporaryDirectory() as scratch, Rig(Path(scratch), chance) as rig:
        for number, fault in enumerate(faults, 1):
            rig.wait_for_progress()
            print(f"{time.monotonic() - started:5.0f} s: fault {number}, {fault}", flush=True)
            getattr(rig, fault)()
        rig.wait_for_progress()
        trials = len(rig.note_what_has_ended()) + 10
        rig.driver("--set", f"search.trials={trials}")
        rig.logs.append(wait_for_exit(rig.process, rig.path))
        assert "Traceback" not in "".join(rig.logs)
        disturbed = check(rig, trials)
    print(
        f"{dict(Counter(faults))}: of {trials} trials none was lost or repeated, and {disturbed} went on from a fault"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
