"""The guided search on one worker in this process, which spares a test the start of Ray.

test_cluster.py shows that it writes the same records as Ray does with one slot.
"""

from contextlib import contextmanager

from search.runner.in_process import LocalRunner
from search.strategy.attempts import Attempt
from search.strategy.proposals import Guide
from search.strategy.pruning import stop_after
from trainable.messages import Progress


class SearchingRunner(LocalRunner):
    def train(self):
        sweep = self.sweep
        while record := sweep.waiting() or self._proposed():
            sweep.start(record)
            while sweep.results.records[record.trial].status == "running":
                reply = self.train_to_a_checkpoint(record)
                may_prune = isinstance(reply, Progress) and sweep.search.scheduler != "none"
                stop = stop_after(sweep.results, record.trial, reply) if may_prune else None
                sweep.report(record.trial, reply, stop)

    def _proposed(self):
        sweep = self.sweep
        if not sweep.wants_a_recipe:
            return None
        guide = Guide.of(sweep.plan).without_idle_keys(sweep.results)
        values = guide.propose([Attempt.of(record) for record in sweep.results.searched])
        if values is None:
            sweep.end_the_search()
            return sweep.waiting()
        return sweep.new_trial(values)


@contextmanager
def searching_here(sweep):
    runner = SearchingRunner(sweep)
    try:
        yield runner
    finally:
        runner.worker.close_trials()
