"""The Ray Train run behind one slot."""

import uuid
from pathlib import Path
from typing import Any

from search.runner.ray.layout import Layout
from trainable.runtime.ray_train import serve


def trainer_class(layout: Layout) -> Any:
    """A lone worker needs no process group, so it takes `TorchTrainer`'s base class,
    which spares the pool and each controller seconds of importing torch."""
    if layout.workers > 1:
        from ray.train.torch import TorchTrainer

        return TorchTrainer
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    return DataParallelTrainer


def slot_trainer(pool: Any, slot: int, layout: Layout, storage: Path, paths: tuple[str, ...]) -> Any:
    from ray.train import FailureConfig, RunConfig, ScalingConfig

    use_gpu = layout.gpus > 0
    return trainer_class(layout)(
        serve,
        train_loop_config={"pool": pool, "slot": slot, "gpus": layout.gpus, "threads": layout.cpus, "paths": paths},
        scaling_config=ScalingConfig(
            num_workers=layout.workers,
            use_gpu=use_gpu,
            resources_per_worker={"CPU": layout.cpus} | ({"GPU": layout.gpus} if use_gpu else {}),
            accelerator_type=layout.accelerator_type,
        ),
        run_config=RunConfig(
            name=f"slot-{slot}-{uuid.uuid4().hex[:8]}",
            storage_path=str(storage),
            failure_config=FailureConfig(max_preemption_failures=0),  # or Ray would restart it behind our back
        ),
    )
