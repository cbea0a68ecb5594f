"""Shuffled tags and several resolutions, which vary what example n is, and alike in every trial."""

from collections import Counter

import pytest
from safetensors.torch import load_file

from tests.support import tiny
from tests.support.plans import finish, plan_of
from trainable.data.order import TRAINING, Order
from trainable.errors import InputError

TAGS = ["sks", "toy", "red", "outdoors", "sitting"]
BOTH = {"shuffle_tags": True, "keep_tags": 2, "resolution": 32, "lower_resolutions": [16], "validation": 1}


@pytest.fixture(autouse=True)
def tagged(tmp_path):
    for path in tiny.pictures(tmp_path / "images", size=(32, 32)).glob("*.png"):
        path.with_suffix(".txt").write_text(" ,".join(TAGS) + ",")


def test_tags_are_shuffled_behind_those_that_are_kept_and_each_size_has_its_share(tiny_sweep):
    data = plan_of(tiny_sweep("sd", data=BOTH)).dataset
    one, other = (Order(data.at_every_size, 0, TRAINING, False, data.tag_shuffle) for _ in range(2))
    examples = [one.draw(number).example for number in range(200)]
    assert [other.draw(number).example for number in reversed(range(200))] == examples[::-1]
    orders = {tuple(example.caption.split(", ")) for example in examples}
    assert len(orders) == 6 and all(tags[:2] == ("sks", "toy") and sorted(tags) == sorted(TAGS) for tags in orders)
    assert Counter(example.size for example in examples) == {(32, 32): 100, (16, 16): 100}
    assert {(each.size, each.caption) for each in data.validation} == {((32, 32), " ,".join(TAGS) + ",")}


def test_neither_changes_the_noise_of_an_example(tiny_sweep):
    def noises(**data):
        dataset = plan_of(tiny_sweep("sd", data=data)).dataset
        order = Order(dataset.at_every_size, 0, TRAINING, True, dataset.tag_shuffle)
        return [(draw.level, draw.noise_seed, draw.flip) for draw in map(order.draw, range(20))]

    assert noises(**BOTH) == noises()


@pytest.mark.parametrize("family", ["sdxl", "flux"])
def test_a_trial_trains_on_both_and_its_passes_may_be_split_in_any_way(worker, tmp_path, family):
    loaded, recipe = worker(family, data=BOTH, train={"batch_size": 4})
    for name, size in (("whole", None), ("split", 1)):
        progress = finish(loaded, recipe.model_copy(update={"micro_batch_size": size}), tmp_path / name)
        assert progress.status == "completed"
    whole, split = (load_file(tmp_path / name / recipe.method_spec.weights_file) for name in ("whole", "split"))
    assert all(whole[name].allclose(split[name], atol=2e-3) for name in whole)


@pytest.mark.parametrize("written", [[24, 16, 16], "16, 24", "16 24"])
def test_the_sizes_may_be_typed_in_any_order_or_on_a_line(tiny_sweep, written):
    plan = plan_of(tiny_sweep("sd", data={"resolution": 32, "lower_resolutions": written}))
    assert plan.dataset.training[0].smaller_sizes == ((16, 16), (24, 24))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"lower_resolutions": [32]}, "under data.resolution, which is 16"),
        ({"resolution": 32, "lower_resolutions": [17]}, "17 isn't one"),
        ({"resolution": [16, 32, 24]}, r"`resolution: 32` and `lower_resolutions: \[16, 24\]`"),
    ],
)
def test_sizes_that_cannot_be_used_are_refused(tiny_sweep, data, message):
    with pytest.raises(InputError, match=message):
        plan_of(tiny_sweep("sd", data=data))


def test_a_shuffle_that_has_nothing_to_shuffle_is_said_to(tiny_sweep):
    assert not plan_of(tiny_sweep("sd", data={"shuffle_tags": True, "keep_tags": 3})).warnings
    [warning] = plan_of(tiny_sweep("sd", data={"shuffle_tags": True, "keep_tags": 4})).warnings
    assert "changes nothing" in warning
