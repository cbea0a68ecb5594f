"""What a recipe changes in its examples, and what it leaves alike in every trial."""

import pytest
import torch
from PIL import Image

from tests.support import tiny
from tests.support.plans import finish, plan_of
from trainable.data.order import TRAINING, Draw, Order
from trainable.errors import InputError


def first_draws(warm, count):
    return list(map(Order(warm.setup.dataset.training, 0, TRAINING, False).draw, range(count)))


def test_a_higher_caption_dropout_drops_the_same_captions_and_more(worker):
    loaded, recipe = worker("sd", space={"caption_dropout": [0.1, 0.5]})
    draws = first_draws(loaded.warm, 200)
    none, few, half = (
        loaded.warm.cache.batch(draws, recipe.model_copy(update={"caption_dropout": each})) for each in (0, 0.1, 0.5)
    )
    dropped = [{n for n, text in enumerate(batch.prompts) if not text} for batch in (none, few, half)]
    assert set() == dropped[0] < dropped[1] < dropped[2] and [len(each) for each in dropped[1:]] == pytest.approx(
        [20, 100], abs=15
    )
    assert torch.equal(none.noise, half.noise) and torch.equal(none.clean, half.clean)
    assert {n for n in range(200) if not torch.equal(none.given["clip"][n], half.given["clip"][n])} == dropped[2]


def test_a_noise_offset_shifts_each_channel_of_the_same_noise_and_not_the_score(worker, tmp_path):
    loaded, recipe = worker(train={"noise_offset": 0.1, "learning_rate": 0})
    draws = first_draws(loaded.warm, 100)
    shift = (loaded.warm.cache.batch(draws, recipe).noise - loaded.warm.cache.batch(draws).noise).flatten(2)
    assert shift.std(2).max() < 1e-6 and shift.mean(2).std() == pytest.approx(0.1, rel=0.15)
    assert finish(loaded, recipe, tmp_path).best.score == 1


def left_half(path, size=(24, 24)):
    mask = Image.new("L", size)
    mask.paste(255, (0, 0, size[0] // 2, size[1]))
    path.parent.mkdir(exist_ok=True)
    mask.save(path)


@torch.no_grad()
def test_a_masked_loss_counts_the_white_part_and_flips_with_its_picture(worker, tmp_path):
    images = tiny.pictures(tmp_path / "images", 4, (16, 16))
    for name in ("0-masklabel.png", "1_mask.png", "masks/2.png"):
        left_half(images / name, (16, 16))
    loaded, plain = worker("sd", space={"masked_loss": [False, True]}, data={"validation": 0, "random_flip": True})
    cache, model, data = loaded.warm.cache, loaded.warm.model, loaded.warm.setup.dataset
    assert "With no mask, the loss covers the whole of 3.png." in data.warnings
    examples = sorted(data.training, key=lambda each: each.path)
    draws = [Draw(each, 0.5, 1, flip=n == 1) for n, each in enumerate(examples)]
    errors = torch.sub(*model.predict(cache.batch(draws), plain)).square()
    left, right = errors.chunk(2, dim=3)
    expected = torch.stack([left[0].mean(), right[1].mean(), left[2].mean(), errors[3].mean()])
    for recipe in (None, plain.model_copy(update={"masked_loss": True})):  # every trial is scored with the masks
        torch.testing.assert_close(model.losses(cache.batch(draws, recipe), plain), expected)
    torch.testing.assert_close(model.losses(cache.batch(draws, plain), plain), errors.flatten(1).mean(1))


def test_masks_that_cannot_be_used_are_refused(tiny_sweep, tmp_path):
    path, mask = tiny_sweep(train={"masked_loss": True}), tmp_path / "images" / "0-masklabel.png"
    with pytest.raises(InputError, match="holds no masks"):
        plan_of(path)
    left_half(mask, (48, 24))
    with pytest.raises(InputError, match="is 48 × 24, and its picture 24 × 24"):
        plan_of(path)
    Image.new("L", (24, 24)).save(mask)
    with pytest.raises(InputError, match="is black"):
        plan_of(path)


@pytest.mark.parametrize("variant", ["lora", "dora"])
def test_lora_dropout_changes_what_is_learned(worker, tmp_path, variant):
    loaded, recipe = worker(train={"lora_variant": variant}, search={"max_images": 8})
    plain, dropped = (
        finish(loaded, recipe.model_copy(update={"lora_dropout": each}), tmp_path / str(each)) for each in (0, 0.5)
    )
    assert abs(plain.best.score - dropped.best.score) > 1e-4
