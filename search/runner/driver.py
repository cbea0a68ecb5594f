"""A sweep from start to end: its trials, then its finalists' samples and checks, until nothing is missing."""

import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from filelock import Timeout

from search.runner.sweep import Sweep
from search.store.files import Store
from search.strategy.finalists import missing_inspections
from trainable.errors import InputError, SweepError
from trainable.messages import Failure, Inspect, Inspection, Loaded

ON_THE_CPU = "No GPU was found, so this trains on the CPU, which only a small model can afford."

_INSPECTION_ATTEMPTS = 2  # in one run


class Runner(Protocol):
    def train(self) -> None:
        """Runs trials until the sweep has none left."""

    def inspect(self, jobs: list[Inspect]) -> list[Inspection | Failure]: ...


StartRunner = Callable[[Sweep], AbstractContextManager[Runner]]


def drive(sweep: Sweep, start_runner: StartRunner) -> None:
    plan, results, say = sweep.plan, sweep.results, sweep.observer.say
    sweep.retrain_lost_weights()
    sweep.clock.note()
    if not sweep.has_training_left() and not missing_inspections(plan, results, sweep.verdict):
        sweep.clock.note()  # the time may have run out since
        return
    attempts: Counter[Path] = Counter()
    with start_runner(sweep) as runner:
        while True:  # a veto brings a new finalist, which may need repeats and an inspection of its own
            if sweep.has_training_left():
                runner.train()
            sweep.clock.note()  # even if starting up took all that there was
            if sweep.retrain_lost_weights():
                continue
            missing = [
                (record, job)
                for record, job in missing_inspections(plan, results, sweep.verdict)
                if attempts[job.folder] < _INSPECTION_ATTEMPTS
            ]
            if not missing:
                return
            say("Drawing samples and checking the finalists.")
            for (record, job), reply in zip(missing, runner.inspect([job for _, job in missing]), strict=True):
                attempts[job.folder] += 1
                if isinstance(reply, Inspection):
                    sweep.inspected(record, job, reply)
                elif attempts[job.folder] == _INSPECTION_ATTEMPTS and plan.file.search.max_drift:
                    raise SweepError(f"The finalists couldn't be checked against search.max_drift: {reply.reason}")
                elif attempts[job.folder] == _INSPECTION_ATTEMPTS:
                    say(f"No samples for {f'trial {record.trial}' if record else 'the base model'}: {reply.reason}")


def loaded_lines(workers: Sequence[Loaded]) -> str:
    encoded = sum(each.encoded for each in workers)
    warnings = dict.fromkeys(f"Warning: {warning}" for each in workers for warning in each.warnings)
    return "\n".join(
        [f"Encoded {encoded:,} images and prompts." if encoded else "Nothing was left to encode.", *warnings]
    )


@contextmanager
def sole_driver(store: Store) -> Iterator[None]:
    try:
        lock = store.driver_lock().acquire(timeout=2)  # `status` holds it for an instant
    except Timeout:
        raise InputError(
            f"{store.folder} is being run by another process. Watch it with `diffsweep status`, or stop it first."
        ) from None
    except OSError as error:
        raise InputError(
            f"Can't write to {store.folder} ({error.strerror}). Name another place with --results."
        ) from None
    # `ray job stop` sends SIGTERM, which is then like Ctrl-C.
    stops = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, signal.default_int_handler) for number in stops}
    try:
        with lock, store.lease():
            yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
