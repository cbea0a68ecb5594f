"""The bundled sweep files, and what `init` makes of them."""

import json
import shutil

import pytest
import transformers

from search.strategy.proposals import Guide
from search.sweep_file.reader import BUNDLED, read_sweep_file
from search.sweep_file.space import extremes
from tests.support import tiny
from tests.support.plans import finish, forget_accelerator, plan_of
from tests.support.tiny_video import clips
from trainable.registry.families import FAMILIES
from trainable.runtime.worker import Worker


@pytest.mark.parametrize(
    ("name", "family"),
    [
        *((name, name) for name in FAMILIES),
        ("digits", "ddpm"),
        ("cat", "sd"),
        ("case-a", "sd"),
        ("case-b", "sd3"),
        ("case-c", "sdxl"),
        ("case-d", "sd-velocity"),
        ("case-e", "edit"),
    ],
)
@pytest.mark.slow
def test_each_bundled_file_trains_a_tiny_model(tiny_sweep, model, tmp_path, name, family):
    [bundled] = [*BUNDLED.glob(f"{name}.yaml"), *BUNDLED.glob(f"{name}-*.yaml")]
    file, images = read_sweep_file(bundled), json.loads(tiny_sweep(family).read_text())["data"]["path"]
    if name in FAMILIES and FAMILIES[name].animates:
        images = clips(tmp_path / "clips", frames=33)
    cuts = [
        f"model={model(family)}",
        "vae=",
        f"data.path={images}",
        f"data.prompt={file.data.prompt or 'a toy'}",
        "data.resolution=16",
        "data.validation=1",
    ]
    cuts += [
        "data.num_class_images=1",
        "train.batch_size=2",
        "space.batch_size=[1, 2]",
        "space.warmup_images=",
        "samples.count=4" if file.search.objective == "pictures" else "samples.count=0",
        "samples.steps=1",
    ]
    cuts += [
        "search.trials=2",
        "search.max_images=4",
        "search.min_images=2",
        "search.validate_every=2",
        "search.confirm=0",
        "search.noise_levels=1",
    ]
    cuts += [f"samples.likeness_model={tiny.dino(tmp_path / 'dino')}", "samples.prompt_model=none"]
    if file.header.image_encoder:
        cuts += [f"image_encoder={tiny.image_encoder(tmp_path / 'encoder', transformers.SiglipVisionModel)}"]
    if name in FAMILIES and FAMILIES[name].is_flow and file.train.quantize == "none":  # so that each runs quantised
        cuts += ["train.quantize=fp8"]
    plan = plan_of(shutil.copy(bundled, tmp_path / "copy.yaml"), *cuts)
    forget_accelerator()
    recipe = plan.recipe_with(Guide.of(plan).propose([]))  # the first that the search would try
    progress = finish(Worker(plan.setup, use_gpu=False), recipe, tmp_path / "trial")
    assert progress.status == "completed" and len(progress.costs) == len(plan.budget.checkpoints)


@pytest.mark.parametrize("family", ["ddpm", "sdxl", "edit"])
def test_init_writes_a_file_that_checks(sweep_file, cli, model, tmp_path, family):
    sweep_file(family)
    folder = (tmp_path / ("pairs" if family == "edit" else "images")).rename(tmp_path / "mes #1: photos")
    cli("init", model(family), folder.name, "--prompt", 'a "toy": \\1 #2', "--output", "mine.yaml")
    assert "No mistakes" in cli("check", "mine.yaml")
    assert plan_of(tmp_path / "mine.yaml").dataset.training[0].caption == (
        "" if family == "ddpm" else 'a "toy": \\1 #2'
    )
    assert "exists already" in cli("init", model(family), folder, "--output", "mine.yaml", status=2)


def test_init_puts_the_captions_subject_in_new_settings_and_searches_the_priors_weight(model, cli, tmp_path):
    for number, image in enumerate(sorted(tiny.pictures(tmp_path / "images").iterdir())):
        image.with_suffix(".txt").write_text(f"ohwx: a toy on the {('sofa', 'floor')[number % 2]}")
    cli("init", model("sd"), "images", "--class-prompt", "a toy")
    file = plan_of(tmp_path / "images.yaml").file
    assert (file.search.objective, file.samples.prompts[1]) == ("pictures", "ohwx: a toy in the snow")
    assert {"lora_targets", "prior_loss_weight"} < file.space.keys() and file.data.class_prompt == "a toy"


@pytest.mark.parametrize(("images", "held_out"), [(5, 1), (9, 3), (16, 4), (60, 6)])
def test_init_holds_out_enough_to_judge_by_where_it_can(model, cli, tmp_path, images, held_out):
    tiny.pictures(tmp_path / "images", images)
    cli("init", model("ddpm"), "images")
    assert len(plan_of(tmp_path / "images.yaml").dataset.validation) == held_out


@pytest.mark.parametrize(("name", "steps"), [("sdxl_lightning_2step", 2), ("Hyper-SD", 4), ("hyperreal", 20)])
def test_init_has_a_distilled_model_draw_as_it_is_meant_to(model, cli, tmp_path, name, steps):
    tiny.pictures(tmp_path / "images")
    cli("init", shutil.copytree(model("sdxl"), tmp_path / "lightning_logs" / name), "images", "--prompt", "a toy")
    samples = plan_of(tmp_path / "images.yaml").file.samples
    assert (samples.steps, samples.guidance_scale) == (steps, None if name == "hyperreal" else 0)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_familys_file_ends_by_itself_and_shows_the_length_that_it_gets(family):
    file = read_sweep_file(BUNDLED / f"{family.name}.yaml")
    assert file.search.trials == "auto" and f"# max_images: {family.usual_images} " in file.document.text
    assert {"learning_rate", "batch_size", "lora_rank", "beta1", "beta2"} <= file.space.keys()
    targets = extremes(file.space).get("lora_targets", [])
    assert len({family.first_name_of(name) for name in targets}) == len(targets)
