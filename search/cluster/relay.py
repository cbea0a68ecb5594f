"""What Tune sees as a trial. It has a module of its own so that its process imports little."""

from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from trainable.jobs import Train


@dataclass(frozen=True)
class Assignment:
    pool: Any
    slot: int
    job: Train


class Relay(tune.Trainable):
    """Takes no CPU: each step asks a warm slot to train up to the next checkpoint."""

    def step(self) -> dict[str, Any]:
        assignment = self.config["assignment"]
        return {"reply": ray.get(assignment.pool.call.remote(assignment.slot, assignment.job))}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True
