"""The pool of slots, with threads for workers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from search.runner.ray.layout import Layout
from search.runner.ray.slot_pool import SlotPool
from tests.support.processes import wait_until
from trainable.config import Recipe
from trainable.errors import SweepError
from trainable.messages import Loaded, Progress, Release, TrainJob


class Workers:
    """Each answers a job with its slot and rank. A job's folder may tell it to crash or to hang instead."""

    def __init__(self, stall_seconds=60, may_load=lambda slot: True, **layout):
        self.layout = Layout(**{"slots": 1, "workers": 1, "cpus": 1, "gpus": 0} | layout)
        self.pool = SlotPool(self.layout, stall_seconds, self.run_slot, kill=threading.Event.set)
        self.may_load, self.starts, self.assignments, self.releases = may_load, [], [], []
        self.pool.grow_to(self.layout.slots)

    def run_slot(self, slot):
        self.starts.append(slot)
        with ThreadPoolExecutor(self.layout.workers) as threads:
            list(threads.map(lambda rank: self.work(slot, rank), range(self.layout.workers)))

    def work(self, slot, rank):
        self.pool.enrol(slot, rank, killed := threading.Event())
        if not self.may_load(slot):
            raise MemoryError("too large")
        self.pool.mark_loaded(slot, rank, Loaded(0))
        while assignments := self.pool.take_assignments(slot, rank):
            if isinstance(assignments[0], Release):
                self.releases += [(rank, each.folder) for each in assignments]
                continue
            self.assignments += assignments
            for assignment in assignments:
                if assignment.job.folder.name == "crash":
                    raise RuntimeError("a fault")
                if assignment.job.folder.name == "hang":
                    killed.wait()
                self.pool.answer(slot, rank, assignment.job.folder, Progress(reason=f"slot {slot}, rank {rank}"))

    def train(self, trial, folder=None):
        return self.pool.train(trial, TrainJob(Recipe(), Path(folder or str(trial))))

    def wait_for(self, *slots):
        wait_until(lambda: self.pool.state().ready == list(slots), 10)


@pytest.fixture
def workers():
    made = []
    yield lambda **options: made.append(Workers(**options)) or made[0]
    made[0].pool.give_up(SweepError())


def test_a_trial_keeps_its_slot_and_another_waits_until_one_is_freed(workers):
    two = workers(slots=2)
    two.wait_for(0, 1)
    assert [two.train(trial).reason for trial in (5, 6, 6, 5)] == [f"slot {slot}, rank 0" for slot in (0, 1, 1, 0)]
    assert two.train(7) is None
    assert two.pool.state() == two.pool.state() and two.pool.state().requests == {5: 2, 6: 2, 7: 1}
    two.pool.supervise(running={5, 7})
    assert two.train(7).reason == "slot 1, rank 0" and two.assignments[-1].beside == {Path("7")}


def test_each_worker_hears_at_once_that_its_trial_has_stopped(workers):
    pair = workers(workers=2)
    pair.wait_for(0)
    pair.train(5)
    pair.pool.supervise(running={5})
    pair.pool.supervise(running=set())
    wait_until(lambda: sorted(pair.releases) == [(0, Path("5")), (1, Path("5"))], 10)


def test_trials_that_share_slots_are_spread_and_stay_open_beside_each_other(workers):
    packed = workers(slots=2, trials_per_slot=2)
    packed.wait_for(0, 1)
    assert [packed.train(trial).reason[5] for trial in range(4)] == list("0101") and packed.train(4) is None
    assert packed.assignments[-1].beside == {Path("1"), Path("3")}


def test_every_worker_of_a_slot_gets_the_same_job_and_the_first_ones_reply_counts(workers):
    three = workers(workers=3)
    three.wait_for(0)
    assert three.train(0).reason == three.train(0).reason == "slot 0, rank 0"
    assert [assignment.report_is_due for assignment in three.assignments] == [True] * 3 + [False] * 3


@pytest.mark.parametrize(("fault", "reason"), [("crash", "Its worker or node died."), ("hang", "made no progress")])
def test_a_lost_worker_fails_its_job_and_its_slot_starts_again(workers, fault, reason):
    one = workers(stall_seconds=0.5)
    one.wait_for(0)
    failure = one.train(3, fault)
    assert failure.status == "lost" and reason in failure.reason and one.pool.state().losses == {3: failure}
    one.wait_for(0)
    assert one.train(3).status == "running" and one.starts == [0, 0] and not one.pool.state().losses


def test_a_slot_that_cannot_load_is_retired_and_the_others_go_on(workers):
    two = workers(slots=2, may_load=lambda slot: slot == 1)
    retired = wait_until(lambda: two.pool.state().retired, 10)
    assert "failed 3 times while loading" in str(retired[0]) and "too large" in str(retired[0])
    two.wait_for(1)
    assert two.starts.count(0) == 3 and two.pool.state().error is None


def test_when_no_slot_can_load_the_pool_gives_up(workers):
    none = workers(slots=2, may_load=lambda _: False)
    assert "failed 3 times while loading" in str(wait_until(lambda: none.pool.state().error, 10))


def test_only_idle_slots_are_let_go(workers):
    three = workers(slots=3)
    three.wait_for(0, 1, 2)
    three.train(0), three.train(1)
    three.pool.supervise(running={1})
    three.pool.shrink_to(0)
    three.wait_for(1)
    assert three.train(1).reason == "slot 1, rank 0" and sorted(three.starts) == [0, 1, 2]


def test_no_more_slots_load_at_once_than_the_layout_allows(workers):
    gate = threading.Event()
    three = workers(slots=3, starts_at_once=2, may_load=lambda _: gate.wait())
    wait_until(lambda: len(three.starts) == 2, 10)
    assert not gate.wait(0.2) and len(three.starts) == 2
    gate.set()
    three.wait_for(0, 1, 2)
