"""Which worker serves a plan's jobs. It imports no torch, since the pool's process holds the order too."""

from dataclasses import dataclass

from search.planning.plan import Plan
from search.trainers.trial_command import TrainerCommand
from trainable.runtime.serving import Heartbeat, JobServer
from trainable.training.setup import Setup


@dataclass(frozen=True)
class WorkerOrder:
    """All that it takes to make a worker, in this process or on any node."""

    setup: Setup
    command: TrainerCommand | None

    @classmethod
    def of(cls, plan: Plan) -> "WorkerOrder":
        """The order for a plan's workers."""
        return cls(plan.setup, TrainerCommand.of(plan))

    @property
    def trains_here(self) -> bool:
        """Whether the worker's own process trains. If not, it must leave the GPU to the one that does."""
        return self.command is None

    def make(self, use_gpu: bool, heartbeat: Heartbeat) -> JobServer:
        """Loads the worker."""
        if self.command:
            from search.runner.command_worker import CommandWorker

            return CommandWorker(self.setup, self.command, use_gpu, heartbeat)
        from trainable.runtime.worker import Worker

        return Worker(self.setup, use_gpu, heartbeat)
