"""What Tune runs as a trial. It has a module of its own so that its process imports little."""

import time
from typing import Any

import ray
from ray import tune

from search.store.files import Store
from search.store.records import read_record
from search.strategy.tune_results import REPLY, Result, as_results
from trainable.formats.buckets import expect_answers
from trainable.messages import Failure, Progress
from trainable.runtime.ray_train import adopt

_WAIT_SECONDS = 0.2


class Relay(tune.Trainable):
    """A Tune trial that holds no model and takes no CPU: each step has a warm slot train to the next checkpoint."""

    def setup(self, config: dict[str, Any], pool: Any, store: Store) -> None:
        """Joins the pool, for this trial and for those that reuse the process."""
        self.pool, self.store = pool, store
        adopt(ray.get(pool.credentials.remote()))
        expect_answers(store.folder)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Takes up another trial, from its record. Its config is that record's recipe."""
        self.record = read_record(self.store, int(self.trial_id))
        self.job = self.record.job(self.store)
        self.unsent: list[Result] = []
        return True

    def step(self) -> Result:
        """The trial's next result. The last that a reply gives carries that whole reply, for the driver to record."""
        try:
            while not self.unsent:  # a resumed trial first repeats its last report
                self.unsent = self._new_results(self._train())
        except ray.exceptions.RayActorError:  # the driver has ended the pool, and would print this as unhandled
            ray.actor.exit_actor()
        return self.unsent.pop(0)

    def save_checkpoint(self, checkpoint_dir: str) -> dict[str, Any]:
        """Saves nothing when Tune pauses a trial: the slot has written the real checkpoint, in the trial's folder."""
        return {}

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Loads nothing: the slot reads the real checkpoint."""

    def _train(self) -> Progress | Failure:
        while (reply := ray.get(self.pool.train.remote(self.record.trial, self.job))) is None:
            time.sleep(_WAIT_SECONDS)
        if isinstance(reply, Failure) and reply.status == "lost":
            raise RuntimeError(reply.reason)  # Tune starts the trial again
        return reply

    def _new_results(self, reply: Progress | Failure) -> list[Result]:
        already_sent = len(self.record.evaluations)
        if isinstance(reply, Failure):
            self.record.status = reply.status  # type: ignore[assignment]
        else:
            self.record = self.record.after(reply)
        results = as_results(self.record)
        new = results[already_sent:]
        if not new and self.record.status != "running":  # it ended on a checkpoint that Tune has been told of
            new = results[-1:]
        if new:
            new[-1][REPLY] = reply
        return new
