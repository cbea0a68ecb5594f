"""The Ray Train run behind a slot, without the helper processes that it has no use for.

Ray Train gives each run a controller, a manager of data sets and a cleaner of placement groups, and each cluster a
coordinator for its autoscaler. Each is a process that takes seconds to start and 180 MB to hold. Here the controller is
a thread of the pool, there are no data sets, the driver removes the placement groups, and a placement group is request
enough for an autoscaler.
"""

import asyncio
import uuid
from pathlib import Path
from typing import Any

from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.controller import TrainController
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2._internal.execution.worker_group import WorkerGroup
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.placement_group import PlacementGroup

from search.runner.ray.layout import Layout
from trainable.runtime.ray_train import serve


class SlotTrainers:
    """Runs Ray Train for each slot of one pool."""

    def __init__(self, pool: Any, layout: Layout, storage: Path, paths: tuple[str, ...]) -> None:
        self.pool, self.layout, self.storage, self.paths = pool, layout, storage, paths
        self.reservations: dict[int, PlacementGroup] = {}  # each slot's latest
        self.backend = None  # a lone worker needs no process group, which spares the pool importing torch
        if layout.workers > 1:
            from ray.train.torch import TorchConfig

            self.backend = TorchConfig()

    def run(self, slot: int) -> None:
        """Runs a slot's workers until they end, and raises if they fail."""
        layout = self.layout
        resources: dict[str, float] = {"CPU": layout.cpus}
        if layout.gpus:
            resources["GPU"] = layout.gpus
        config = {"pool": self.pool, "slot": slot, "gpus": layout.gpus, "threads": layout.cpus, "paths": self.paths}
        trainer = _LeanTrainer(
            serve,
            train_loop_config=config,
            backend_config=self.backend,
            scaling_config=ScalingConfig(
                num_workers=layout.workers,
                use_gpu=layout.gpus > 0,
                resources_per_worker=resources,
                accelerator_type=layout.accelerator_type,
            ),
            run_config=RunConfig(
                name=f"slot-{slot}-{uuid.uuid4().hex[:8]}",
                storage_path=str(self.storage),
                failure_config=FailureConfig(max_preemption_failures=0),  # or Ray would restart it behind our back
            ),
        )
        trainer.worker_group_class = self._noting_its_reservation(slot)
        trainer.fit()

    def _noting_its_reservation(self, slot: int) -> type:
        reservations = self.reservations

        class NotingWorkerGroup(WorkerGroup):
            """A worker group that leaves its placement group where the driver can find it."""

            def _create_placement_group(self, *arguments: Any) -> Any:
                handle = super()._create_placement_group(*arguments)
                reservations[slot] = handle.placement_group
                return handle

        return NotingWorkerGroup


class _LeanTrainer(DataParallelTrainer):
    """A trainer whose controller runs in the thread that calls `fit`."""

    worker_group_class: type

    def _create_default_callbacks(self) -> list[Any]:
        unwanted = (DatasetsCallback, PlacementGroupCleanerCallback)
        return [callback for callback in super()._create_default_callbacks() if not isinstance(callback, unwanted)]

    def _initialize_and_run_controller(self, **arguments: Any) -> Any:
        async def control() -> Any:
            controller = TrainController(**arguments | {"scaling_policy": _Uncoordinated(self.scaling_config)})
            controller.worker_group_cls = self.worker_group_class
            await controller.run()
            return controller.get_result()

        return asyncio.run(control())


class _Uncoordinated(FixedScalingPolicy):
    """A fixed number of workers, of which no coordinator is told."""

    def after_controller_start(self, train_run_context: Any) -> None:
        pass

    def _maybe_send_resource_request(self) -> None:
        pass
