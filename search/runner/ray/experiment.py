"""The sweep as a Tune experiment, whose own results go to tune/ in the sweep's folder."""

import itertools
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from pyarrow.fs import LocalFileSystem
from ray import tune
from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback, TBXLoggerCallback

from search.runner.ray.environment import variables
from search.runner.ray.internals.tune_logs import CsvLogger, JsonLogger
from search.runner.ray.interrupts import first_interrupt_deferred
from search.runner.ray.own_parts import OwnParts
from search.runner.ray.recorder import RecordingScheduler
from search.runner.ray.relay import Relay
from search.runner.ray.slots import Slots
from search.runner.ray.supervisor import Supervisor
from search.runner.ray.trial_source import TrialSource
from search.runner.sweep import Sweep
from search.store.files import TUNE, Store
from search.strategy.tune.choices import make_scheduler
from search.strategy.tune_results import MODE

_LOGGERS = (JsonLoggerCallback, CSVLoggerCallback, TBXLoggerCallback)
_TUNES_FILES = ("experiment_state-*.json", "*/result.json", "*/progress.csv", "*/events.out.tfevents.*")
_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer progress output can't be silenced
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
}


class _TensorBoardLogger(TBXLoggerCallback):
    """Tune's logger, with a new file for each start of a trial. Its own are named by the second, and would collide."""

    def __init__(self) -> None:
        summary_writer = _import_summary_writer()
        super().__init__()
        numbers = itertools.count()
        self._summary_writer_cls = lambda *given, **options: summary_writer(
            *given, filename_suffix=f".{next(numbers):06}", **options
        )


def _import_summary_writer() -> Any:
    """Imports tensorboardX without torch, which it would load for one type annotation, in seconds and 200 MB."""
    hides_torch = "torch" not in sys.modules
    if hides_torch:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        from tensorboardX import SummaryWriter
    finally:
        if hides_torch:
            del sys.modules["torch"]
    return SummaryWriter


def run_experiment(sweep: Sweep, slots: Slots, own: OwnParts) -> None:
    """Has Tune run the sweep's trials, each as a relay to the slots, until none is left."""
    store, loggers = sweep.results.store, [JsonLogger(), CsvLogger(), _TensorBoardLogger()]
    source = TrialSource(sweep, slots, own.searcher, loggers)
    recorder = RecordingScheduler(make_scheduler(sweep.plan, sweep.results, own.scheduler), source)
    own_callbacks = [callback for callback in own.callbacks if type(callback) not in _LOGGERS]
    _forget_earlier_runs(store)
    beside_the_driver = tune.PlacementGroupFactory([{"CPU": 0}, {f"node:{ray.util.get_node_ip_address()}": 0.001}])
    with _quiet_tune(slots.layout.slots), first_interrupt_deferred(source.stop_with):
        try:
            tune.run(  # a Tuner would pickle the source, and with it the live sweep
                tune.with_parameters(Relay, pool=slots.pool, store=store),
                name=f"{store.folder.name}/{TUNE}",
                storage_path=str(store.folder.parent),
                storage_filesystem=LocalFileSystem(),
                metric=sweep.results.objective.steering_key,
                mode=MODE,
                search_alg=source,
                scheduler=recorder,
                callbacks=[Supervisor(source), *loggers, *own_callbacks],
                resources_per_trial=beside_the_driver,
                reuse_actors=True,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
                raise_on_failed_trial=False,
            )
            if source.error:  # from the last reply
                raise source.error
        except BaseException:
            sweep.interrupt()
            with suppress(Exception):  # Tune writes its results every ten seconds, and not when it is stopped
                recorder.controller.checkpoint(force=True, wait=True)
            raise
    store.publish(TUNE)


def _forget_earlier_runs(store: Store) -> None:
    """Deletes Tune's files. Each run retells them from the records, which after a kill know more than they do."""
    for pattern in _TUNES_FILES:
        for copy in (store, Store(store.folder)):  # a bucket, and its mirror
            for name in copy.find(f"{TUNE}/{pattern}"):
                copy.remove(name)


@contextmanager
def _quiet_tune(slots: int) -> Iterator[None]:
    """Silences Tune for the block only, since the caller may have a Tuner of their own."""
    logger = logging.getLogger("ray.tune")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with (
            variables(_SETTINGS | {"TUNE_MAX_PENDING_TRIALS_PG": str(slots)}),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        logger.setLevel(level)
