"""The detector, in a trial."""

import math

import numpy as np

from trainable.training.divergence import Detector


def test_in_a_trial_the_base_model_is_the_yardstick():
    def first_alarm(losses):
        detector = Detector(batch_size=4)
        return next((step for step, loss in enumerate(losses) if detector.observe(loss, 0.01)), None)

    assert first_alarm([30, 50, 60, 60]) <= 2  # with no healthy past to compare with
    assert first_alarm([1.1, 0.9, 40, 1.0, 0.8, 0.9]) is None
    assert first_alarm(np.geomspace(0.3, 0.9, 200)) is None  # worse than it was, and still better than the base
    assert Detector(4).observe(1.0, math.inf).kind == "non_finite"
    assert Detector(4).observe(1.0, math.inf, skipped=True) is None


def test_overfitting_is_not_divergence():
    assert Detector(4, losses=[0.3] * 10).observe_score(2.5, is_last=True) is None
    assert Detector(4, losses=[2.5] * 10).observe_score(2.5, is_last=True).kind == "blow_up"
    assert Detector(4, losses=[0.3] * 10).observe_score(0.0, is_last=False).kind == "collapse"
