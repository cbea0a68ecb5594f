"""A side of benchmarks.sweep_time: the Trainable that a Tune user would write, which keeps its model between trials.

Each trial ends where ASHA or the detector ended it in the finished sweep. It gets the encoded data free, and has no
Ray Train, records, MLflow or report.
"""

import sys
from pathlib import Path

import ray
from ray import tune

from benchmarks.trainer_per_trial import finished_sweep
from trainable.messages import TrainJob


class KeepsItsModel(tune.Trainable):
    def setup(self, config, setup, jobs):
        from trainable.runtime.worker import Worker

        self.worker, self.jobs = Worker(setup, use_gpu=False), jobs

    def step(self):
        job, stop = self.jobs[self.config["trial"]]
        progress = self.worker.handle(job)
        return {"images": progress.images_seen, "done": progress.status != "running" or progress.images_seen >= stop}

    def reset_config(self, new_config):
        return True


def main(warm, root, settings):
    setup, records = finished_sweep(warm, settings)
    jobs = {trial: (TrainJob(each.recipe, root / str(trial)), each.images_seen) for trial, each in records.items()}
    ray.init("local", include_dashboard=False, log_to_driver=False)
    results = tune.Tuner(
        tune.with_parameters(KeepsItsModel, setup=setup, jobs=jobs),
        param_space={"trial": tune.grid_search(list(jobs))},
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(
            storage_path=str(root), verbose=0, checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False)
        ),
    ).fit()
    assert not results.errors, results.errors[0]


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
