"""The guided searcher and scheduler in a stock Tuner, on a plain function."""

import math

import pytest
from ray import tune

from search.strategy.proposals import Guide
from search.strategy.tune.guided_asha import GuidedASHA
from search.strategy.tune.guided_search import GuidedSearch
from trainable.config import Recipe


@pytest.mark.slow
def test_they_find_the_best_rate_and_stop_what_diverges_or_lags(own_ray, tmp_path):
    def train(config):
        """Best at 1e-3. A rate over 1e-2 leads at first, and then diverges."""
        rate = config["learning_rate"]
        gain = 0.5 - abs(math.log10(rate / 1e-3)) / 5 - config["flaw"] / 10
        for images in range(10, 90, 10):
            score = (0.1 if images == 10 else math.nan) if rate > 1e-2 else 1 - gain * images / 80
            tune.report({"score": score, "images_seen": images})

    results = tune.Tuner(
        train,
        param_space={"learning_rate": tune.loguniform(1e-5, 1e-1), "flaw": tune.choice([0, 1, 2])},
        tune_config=tune.TuneConfig(
            metric="score",
            mode="min",
            search_alg=GuidedSearch(Guide({}, Recipe(), max_images=80)),
            scheduler=GuidedASHA(max_t=80, grace_period=10, reduction_factor=2),
            num_samples=16,
            max_concurrent_trials=1,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()

    assert not results.errors
    trials = [(each.config["learning_rate"], each.metrics["images_seen"], each.metrics["score"]) for each in results]
    assert trials[0][0] > 1e-2 and all(rate < trials[0][0] for rate, *_ in trials[1:])
    assert {images for rate, images, _ in trials if rate > 1e-2} == {20}
    stable = [images for rate, images, _ in trials if rate <= 1e-2]
    assert stable[0] == 80 and 10 in stable  # the early lead of those that diverged pruned nothing
    best = results.get_best_result().config
    assert 4e-4 < best["learning_rate"] < 2e-3 and best["flaw"] == 0
