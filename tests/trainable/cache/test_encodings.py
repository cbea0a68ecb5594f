"""The cache, and batches from it."""

from dataclasses import replace

import pytest

from tests.support import tiny
from tests.support.plans import forget_accelerator, plan_of
from trainable.data.order import Draw
from trainable.errors import InputError
from trainable.runtime.worker import Worker


def test_edit_dropout_drops_the_prompt_both_or_the_source(worker):
    loaded, recipe = worker("edit", train={"conditioning_dropout_prob": 0.1})
    warm = loaded.warm
    batch = warm.cache.batch(
        [Draw(warm.setup.dataset.training[0], 0.5, 0, dropout=draw) for draw in (0.05, 0.15, 0.25, 0.35)], recipe
    )
    assert [bool(prompt) for prompt in batch.prompts] == [False, False, True, True]
    assert [bool(source.any()) for source in batch.given["source"]] == [True, False, False, True]


def test_the_cache_is_keyed_by_content_and_settings(worker, sweep_file, tmp_path):
    assert worker("sd")[0].warm.encoded == 6 + 2  # the images, their prompt and the empty one
    (tmp_path / "images" / "0.png").rename(tmp_path / "images" / "renamed.png")
    assert worker("sd", name="another")[0].warm.encoded == 0
    tiny.pictures(tmp_path / "images", 1, seed=9)
    assert worker("sd", data={"prompt": "new"})[0].warm.encoded == 2
    assert worker("sd", data={"resolution": 8})[0].warm.encoded == 7
    with pytest.raises(InputError, match="a multiple of 8"):
        plan_of(sweep_file("sd", data={"resolution": 20}))


def test_an_image_that_changes_after_the_plan_is_not_cached_as_the_old_one(tiny_sweep, tmp_path):
    setup = plan_of(tiny_sweep()).setup
    tiny.pictures(tmp_path / "images", seed=9)
    forget_accelerator()
    with pytest.raises(InputError, match="has changed or gone since"):
        Worker(setup, use_gpu=False)
    assert not list(setup.cache.rglob("*.safetensors"))


def test_a_later_source_of_another_size_is_encoded_anew(worker, tmp_path):
    tiny.pictures(tmp_path / "pairs" / "source2", seed=2)
    for seed, side in enumerate(["source", "target"]):
        tiny.pictures(tmp_path / "pairs" / side, seed=seed)
    warm = worker("flux2_klein_edit")[0].warm
    example = warm.setup.dataset.training[0]
    larger = replace(example, later_sources=(example.later_sources[0]._replace(size=(32, 32)),))
    assert (warm.cache.fill_images([example]), warm.cache.fill_images([larger])) == (0, 1)
