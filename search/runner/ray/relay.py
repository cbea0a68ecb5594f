"""What Tune runs as a trial. It has a module of its own so that its process imports little."""

import time
from typing import Any

import ray
from ray import tune

from search.store.files import Store
from search.store.records import read_record
from search.strategy.tune_results import Result, as_results
from trainable.config import Recipe
from trainable.formats.buckets import expect_answers
from trainable.messages import Failure, Train
from trainable.runtime.ray_train import adopt

_WAIT_SECONDS = 0.2


class Relay(tune.Trainable):
    """Its config is a recipe. It takes no CPU: each step has a warm slot train up to the next checkpoint."""

    def setup(self, config: dict[str, Any], pool: Any, store: Store) -> None:
        self.pool, self.store = pool, store
        adopt(ray.get(pool.credentials.remote()))
        expect_answers(store.folder)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.record = read_record(self.store, int(self.trial_id))
        self.job = Train(Recipe(**new_config), self.store.path(self.record.folder))
        self.news: list[Result] = []
        return True

    def step(self) -> Result:
        try:
            while not self.news:  # a resumed trial first repeats its last report
                self._train()
        except ray.exceptions.RayActorError:  # the driver has ended the pool, and would print this as unhandled
            ray.actor.exit_actor()
        return self.news.pop(0)

    def save_checkpoint(self, checkpoint_dir: str) -> dict[str, Any]:
        """Tune saves a trial to pause it. The slot has written the real checkpoint, in the trial's own folder."""
        return {}

    def load_checkpoint(self, checkpoint: Any) -> None:
        pass

    def _train(self) -> None:
        while (reply := ray.get(self.pool.train.remote(self.record.trial, self.job))) is None:
            time.sleep(_WAIT_SECONDS)
        if isinstance(reply, Failure) and reply.status == "lost":
            raise RuntimeError(reply.reason)  # Tune starts the trial again
        known = len(self.record.evaluations)
        changes = {"status": reply.status} if isinstance(reply, Failure) else dict(reply)
        self.record = self.record.model_copy(update=changes)
        results = as_results(self.record)
        self.news = results[known:]
        if not self.news and self.record.status != "running":  # it ended on a checkpoint that Tune has been told of
            self.news = results[-1:]
