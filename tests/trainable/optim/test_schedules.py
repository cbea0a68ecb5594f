"""The schedules."""

import diffusers.optimization
import pytest
import torch

from trainable.config import Recipe
from trainable.optim.schedules import rate_factor


def factors(total=100, batch=1, **values):
    return [rate_factor(Recipe(**values), range(start, start + batch), total) for start in range(0, total, batch)]


@pytest.mark.parametrize("name", ["linear", "cosine", "cosine_with_restarts"])
def test_decay_follows_diffusers(name):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    [theirs] = diffusers.optimization.get_scheduler(
        name, optimizer, num_warmup_steps=10, num_training_steps=100, num_cycles=3
    ).lr_lambdas
    assert factors(lr_scheduler=name, warmup_images=10, lr_num_cycles=3)[10:] == pytest.approx(
        [theirs(step) for step in range(10, 100)]
    )


def test_warm_up_the_final_rate_and_one_cycle():
    assert factors(total=8, batch=2, warmup_images=4) == [0.5, 1, 1, 1]
    assert factors(lr_scheduler="cosine", learning_rate=7e-7, lr_end=7e-9)[-1] == pytest.approx(0.01, abs=1e-3)
    cycle = factors(lr_scheduler="one_cycle")
    assert cycle[:30] == sorted(cycle[:30]) and cycle[29:] == sorted(cycle[29:], reverse=True)
    assert (cycle[0], cycle[29], cycle[-1]) == pytest.approx((0.04, 1, 0), abs=0.005)


def test_a_warm_up_may_be_a_share_of_the_length():
    assert factors(total=8, batch=2, warmup_share=0.5) == [0.5, 1, 1, 1]
