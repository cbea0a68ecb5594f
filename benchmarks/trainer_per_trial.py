"""A side of benchmarks.sweep_time: Tune starts a TorchTrainer for each recipe of a finished sweep.

Each trial ends where ASHA or the detector ended it there. It gets the encoded data free, and logs nothing.
"""

import os
import sys
from pathlib import Path

import ray
from ray import train, tune
from ray.train.torch import TorchTrainer
from ray.tune.integration.ray_train import TuneReportCallback

from search.driver import make_plan
from search.store.files import Store
from search.store.results import Results
from search.sweep_file.reader import find_sweep_file, read_sweep_file
from trainable.messages import TrainJob


def train_loop(config):
    from trainable.runtime.worker import Worker

    worker = Worker(config["setup"], use_gpu=False)
    while True:
        progress = worker.handle(config["job"])
        train.report({"images": progress.images_seen})
        if progress.status != "running" or progress.images_seen >= config["stop"]:
            return


def finished_sweep(warm, settings):
    setup = make_plan(read_sweep_file(find_sweep_file("digits"), settings), warm).setup
    return setup, Results.open(Store(warm / "digits")).records


def main(warm, cold, settings):
    setup, records = finished_sweep(warm, settings)

    def tune_trial(config):
        record = records[config["trial"]]
        TorchTrainer(
            train_loop,
            train_loop_config={
                "setup": setup,
                "job": TrainJob(record.recipe, cold / str(record.trial)),
                "stop": record.images_seen,
            },
            scaling_config=train.ScalingConfig(num_workers=1),
            run_config=train.RunConfig(
                name=f"trial-{record.trial}", storage_path=str(cold), callbacks=[TuneReportCallback()]
            ),
        ).fit()

    # With Tune's default of one CPU a trial, drivers and workers would wait for each other for ever.
    cores = os.cpu_count()
    ray.init("local", num_cpus=2 * cores, include_dashboard=False, log_to_driver=False)
    results = tune.Tuner(
        tune_trial,
        param_space={"trial": tune.grid_search(list(records))},
        tune_config=tune.TuneConfig(max_concurrent_trials=cores),
        run_config=tune.RunConfig(storage_path=str(cold), verbose=0),
    ).fit()
    assert not results.errors, results.errors[0]


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
