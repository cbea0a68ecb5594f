"""How many slots a cluster has room for."""

from dataclasses import astuple

import pytest

from search.runner.ray.layout import lay_out
from search.sweep_file.schema import Resources
from trainable.errors import InputError


@pytest.mark.parametrize(
    ("wanted", "nodes", "layout"),
    [
        ({}, [{"CPU": 2}], (2, 1, 1, 0)),
        ({"concurrent_trials": 2}, [{"CPU": 16}], (2, 1, 8, 0)),
        ({}, [{"CPU": 4}, {"CPU": 32, "GPU": 4}], (4, 1, 1, 1)),
        ({"gpus_per_worker": 0.4}, [{"CPU": 32, "GPU": 2}], (4, 1, 1, 0.4)),
        ({"workers_per_trial": 4}, [{"CPU": 8, "GPU": 3}] * 2, (1, 4, 1, 1)),
        (
            {"accelerator_type": "L4"},
            [{"CPU": 8, "GPU": 2}, {"CPU": 8, "GPU": 1, "accelerator_type:L4": 1}],
            (1, 1, 1, 1),
        ),
    ],
)
def test_slots_fill_the_cluster(wanted, nodes, layout):
    assert astuple(lay_out(Resources(**wanted), nodes, trials=24))[:4] == layout


@pytest.mark.parametrize(
    "wanted",
    [
        {"gpus_per_worker": 1},
        {"workers_per_trial": 5},
        {"cpus_per_worker": 3},
        {"concurrent_trials": 5},
        {"accelerator_type": "L4"},
    ],
)
def test_an_impossible_request_is_refused(wanted):
    with pytest.raises(InputError, match=f"resources.{next(iter(wanted))}: .*4 CPUs and 0 GPUs"):
        lay_out(Resources(**wanted), [{"CPU": 2}] * 2, trials=24)


@pytest.mark.parametrize(
    ("wanted", "slots"), [({"gpus_per_worker": 1}, 4), ({"accelerator_type": "L4", "concurrent_trials": 9}, 9)]
)
def test_an_autoscaler_is_asked_for_what_is_not_up(wanted, slots):
    layout = lay_out(Resources(**wanted), [{"CPU": 8}], trials=24, is_elastic=True)
    assert (layout.slots, layout.gpus) == (slots, 1)


@pytest.mark.parametrize(
    ("nodes", "at_once"), [([{"CPU": 2}], 1), ([{"CPU": 64, "GPU": 8}], 63), ([{"CPU": 2}, {"CPU": 2}], None)]
)
def test_a_lone_machine_keeps_a_core_free_while_slots_load(nodes, at_once):
    assert lay_out(Resources(), nodes, trials=24).starts_at_once == at_once
