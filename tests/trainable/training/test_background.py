"""`train.background`, against the loss written out by hand, and against runs that must come out alike."""

from dataclasses import replace

import pytest
import torch
from PIL import Image, ImageDraw

from benchmarks.world.jobs import JOBS
from search.sweep_file.paths import built_in
from tests.support import tiny
from tests.support.plans import finish, plan_of
from tests.trainable.training.test_packs import PACKED, scores, together
from trainable.errors import InputError
from trainable.messages import TrainJob
from trainable.models.model import IS_SUBJECT
from trainable.training.step import step_alone


@pytest.fixture
def masked(worker, tmp_path):
    """A worker for pictures whose masks mark their left half as the subject, and its recipe."""
    tiny.pictures(tmp_path / "images")
    for path in list((tmp_path / "images").glob("*.png")):
        mask = Image.new("L", (24, 24))
        ImageDraw.Draw(mask).rectangle((0, 0, 11, 23), fill=255)
        mask.save(path.with_stem(f"{path.stem}-masklabel"))
    samples = {"likeness_model": str(tiny.dino(tmp_path / "dino"))}

    def load(family="sd", train=(), **sections):
        return worker(family, train={"background": "tinted", **dict(train)}, samples=samples, **sections)

    return load


@pytest.mark.parametrize(
    ("family", "train"),
    [
        ("sd", {}),
        ("sd", {"lora_variant": "dora"}),
        ("sd", {"lora_variant": "lokr"}),
        ("sd", {"train_text_encoder": True}),
        ("flux", {"gradient_checkpointing": True}),
        ("wan", {}),
    ],
)
def test_the_loss_is_against_the_photo_on_the_subject_and_against_the_base_model_around_it(masked, family, train):
    loaded, recipe = masked(family, train)
    model = loaded.warm.model
    with loaded.warm.training(recipe) as (_, trainer), torch.no_grad():
        batch = trainer.cache.joined(trainer.rows(trainer.draws(trainer.order, range(4, 6))))
        of_the_base, target = model.predict(batch, recipe)  # since a new adapter changes nothing
        with torch.enable_grad():
            step_alone(trainer, range(2))
            step_alone(trainer, range(2, 4))
        errors, _ = model.predict(batch, recipe)
        half = errors.shape[-1] // 2
        assert (errors - of_the_base).abs().max() > 1e-3
        errors[..., :half] -= target[..., :half]
        errors[..., half:] -= of_the_base[..., half:]
        with torch.enable_grad():
            losses = step_alone(trainer, range(4, 6)).losses
    assert losses == pytest.approx(errors.square().flatten(1).mean(1).numpy(), rel=1e-4)


def test_a_tint_leaves_the_subject_alone_and_follows_a_flip(masked):
    loaded, recipe = masked(data={"random_flip": True})
    with loaded.warm.training(recipe) as (_, trainer):
        draws = trainer.draws(trainer.order, range(40))
        tinted = []
        for draw, row in zip(draws, trainer.rows(draws), strict=True):
            change = row.tensors["clean"] - trainer.cache.load(draw, recipe).tensors["clean"]
            subject, around = change.chunk(2, -1)[:: -1 if draw.flip else 1]
            assert not subject.any() and torch.allclose(around, around[:, :1, :1], atol=1e-5)
            tinted.append(bool(around.any()))
    assert 20 < sum(tinted) < 36 and len({draw.flip for draw in draws}) == 2


def test_trials_of_every_background_score_in_a_pack_as_they_do_alone(masked, tmp_path):
    alone, recipe = masked()
    recipes = [recipe.model_copy(update={"background": each}) for each in ("learned", "ignored", "tinted")]
    expected = [scores(finish(alone, each, tmp_path / f"alone-{each.background}")) for each in recipes]
    replies = together(masked(**PACKED)[0], [TrainJob(each, tmp_path / each.background) for each in recipes])
    assert list(map(scores, replies)) == [pytest.approx(each, abs=2e-5) for each in expected]
    assert len({each[-1] for each in expected}) == 3


@pytest.mark.slow
def test_with_no_masks_the_subject_is_found_and_a_style_is_learned_whole(worker, tmp_path):
    def load(photos):
        data = {"path": str(photos), "resolution": 32, "validation": 0}
        return worker(model=built_in("builtin:toybox"), data=data, train={"background": "ignored"})

    loaded, recipe = load(built_in("builtin:cat-indoors"))
    with loaded.warm.training(recipe) as (_, trainer):
        found = torch.cat([row.tensors[IS_SUBJECT] for row in trainer.rows(trainer.draws(trainer.order, range(8)))])
    assert found[:, 3:6, 3:5].all() and found[:, 0].float().mean() < 0.1

    replace(JOBS["sepia"], photos=16).write_photos(tmp_path / "sepia")
    loaded, _ = load(tmp_path / "sepia")
    assert not loaded.warm.subject_masks and "`background` changes nothing" in loaded.warm.loaded.warnings[0]


@pytest.mark.parametrize(
    ("family", "train", "message"),
    [("kontext", {}, "starts from a picture"), ("sd", {"method": "full"}, "only applies to method: lora")],
)
def test_it_is_refused_where_it_could_not_work(tiny_sweep, tmp_path, family, train, message):
    samples = {"likeness_model": str(tiny.dino(tmp_path / "dino"))}
    with pytest.raises(InputError, match=message):
        plan_of(tiny_sweep(family, train={"background": "ignored", **train}, samples=samples))
