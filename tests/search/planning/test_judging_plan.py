"""The plan for judging pictures, and what `check` refuses of it."""

import re
import shutil
import sys

import pytest
from PIL import Image

from search.store.changes import changes_since_last_run
from search.store.resume import open_results
from tests.support import tiny
from tests.support.plans import plan_of
from tests.support.records import record

PROMPTS = ["a sks toy on sand", "a sks toy in snow"]


@pytest.fixture
def judged_file(tiny_sweep, tmp_path):
    def write(family="sd", search=(), **samples):
        samples = {
            "prompts": PROMPTS,
            "likeness_model": str(tiny.dino(tmp_path / "dino")),
            "prompt_model": None,
        } | samples
        search = {"objective": "pictures", "max_images": 1600, "min_images": None} | dict(search)
        search = {key: value for key, value in search.items() if (key, value) != ("objective", None)}
        return tiny_sweep(family, space={"lora_rank": [2, 4]}, search=search, samples=samples)

    return write


@pytest.mark.parametrize("edit", ["samples.steps=25", "samples.steps=4", "search.min_images=16", "samples.count=12"])
def test_pictures_take_at_most_a_quarter_wherever_a_trial_stops(judged_file, cli, edit):
    plan = plan_of(path := judged_file(), edit)
    passes = len(plan.judging.prompts) * (2 * plan.file.samples.steps + 4)
    after_the_first_look = [images for images in plan.budget.checkpoints if images > plan.budget.first_look]
    for number, images in enumerate(after_the_first_look, 1):
        assert number * passes <= images  # a trained image is three passes
    assert set(plan.budget.rungs) < set(plan.budget.checkpoints) and set(plan.judging.prompts) == set(PROMPTS)
    assert int(re.search(r"Judging \d+ pictures at .* about (\d+)%", cli("check", path, "--set", edit))[1]) <= 25


def test_only_a_guided_search_that_ends_by_itself_takes_a_first_look(judged_file):
    path = judged_file(search={"reduction_factor": 3})
    assert plan_of(path).budget.checkpoints == [178, 534, 1068, 1600] and plan_of(path).budget.rungs == [534]
    assert plan_of(path, "search.first_look=100").budget.checkpoints[0] == 100
    for edit in ("search.trials=9", "search.scheduler=asha", "search.first_look=0", "train.warmup_images=200"):
        assert plan_of(path, edit).budget.checkpoints == [534, 1068, 1600]


def test_a_trial_too_short_to_pay_for_its_pictures_is_judged_once_with_a_warning(judged_file, cli):
    path = judged_file(search={"max_images": 16, "min_images": 8})
    assert plan_of(path).budget.checkpoints == [16] and "over a quarter" in cli("check", path)


@pytest.mark.parametrize(
    ("family", "edit", "message"),
    [
        ("sd", "samples.likeness_model=./dinno", "samples.likeness_model: .*dinno has no config.json"),
        ("sd", "samples.prompt_model=dino", "is a dinov2 model, and this takes clip or siglip"),
        ("sd", "samples.count=1", "must give each prompt a picture"),
        ("sd", "search.objective=picture", "should be loss, pictures, or a function"),
        ("sd", "search.objective=no_such_judge:rate", "Put no_such_judge.py beside the sweep file"),
        ("sd", "search.objective=math:rate", "math has no function rate"),
        ("flux", "samples.negative_prompt=blurry", "a flux model samples without one"),
        ("ddpm", "samples.guidance_scale=3", "no prompt to be guided by"),
        ("edit", "samples.steps=2", "judged against a held-out picture"),
    ],
)
def test_a_judge_that_cannot_work_is_refused_by_check(judged_file, cli, family, edit, message):
    assert re.search(message, cli("check", judged_file(family), "--set", edit, status=2))


def test_the_likeness_model_is_checked_under_the_loss_objective_too(tiny_sweep, cli):
    assert "has no config.json" in cli(
        "check", tiny_sweep(samples={"likeness": True, "likeness_model": "./typo"}), status=2
    )


def test_a_dear_picture_moves_the_first_rung_no_further_than_it_must(judged_file):
    plan = plan_of(judged_file(search={"max_images": 800, "reduction_factor": 3}, steps=27))
    assert len(plan.judging.prompts) == 4 and 267 < plan.budget.rungs[0] == plan.budget.checkpoint_gap <= 325


def test_a_judge_is_known_by_its_content_and_an_edit_of_it_moves_no_checkpoint(judged_file, tmp_path):
    open_results(plan := plan_of(path := judged_file())).save(record(0, [0.9]))
    moved = shutil.copytree(tmp_path / "dino", tmp_path / "moved")
    assert plan_of(path, f"samples.likeness_model={moved}").judging.name == plan.judging.name
    for edit in ("samples.likeness_model=facebook/dinov2-small", "samples.steps=100", "samples.prompts=[a, b, c]"):
        edited = plan_of(path, edit)
        assert edited.judging.name != plan.judging.name and edited.budget == plan.budget
    assert plan_of(path, "samples.steps=100", "name=new").budget != plan.budget


@pytest.mark.parametrize("trials", [3, 24])
def test_where_the_loss_decides_the_samples_take_at_most_a_quarter(judged_file, trials):
    edits = ["search.objective=loss", f"search.trials={trials}", "space.lora_rank={randint: [1, 64]}"]
    plan = plan_of(judged_file(prompts=[]), *edits, "search.scheduler=none")
    pictures = (min(4, trials) + 1) * len(plan.final_round.judging.prompts)
    assert 0 < pictures * (2 * 25 + 4) <= trials * plan.budget.max_images


@pytest.mark.parametrize("images", [800, 1600, 12800])
def test_the_race_takes_at_most_a_trials_work(judged_file, images):
    plan = plan_of(judged_file(), f"search.max_images={images}", "space.lora_rank={randint: [1, 64]}")
    race, passes_a_set = plan.final_round.race, len(plan.judging.prompts) * (2 * 25 + 4)
    assert 4 * race.candidates < race.sets <= 3 * images / passes_a_set + len(plan.budget.checkpoints)


def test_prompts_have_pictures_decide_and_then_every_photo_is_trained_on(judged_file):
    plan = plan_of(path := judged_file(search={"objective": None}))
    assert (plan.file.search.objective, len(plan.dataset.training), plan.warnings) == ("pictures", 6, [])
    assert len(plan_of(path, "data.validation=2").dataset.training) == 4
    for edit in ("samples.prompts=[]", "search.objective=loss"):
        assert plan_of(path, edit).judging is None and len(plan_of(path, edit).dataset.training) == 5
    assert "rewards memorising" in plan_of(path, "search.objective=loss", "data.validation=0").warnings[0]


def test_prompts_that_are_added_to_a_sweep_by_loss_only_show_it(judged_file):
    path = judged_file(search={"objective": None})
    open_results(plan_of(path, "samples.prompts=[]")).save(record(0, [0.9]))
    plan = plan_of(path)
    assert plan.judging is None and "began under objective: loss" in plan.warnings[0]
    assert changes_since_last_run(plan) and plan_of(path, "name=renamed").judging


def test_no_image_text_model_is_fetched_unless_the_file_names_one(judged_file, cli, monkeypatch):
    path = judged_file(likeness_of="subject")
    assert plan_of(path, "data.resolution=512").judging.criteria.prompt_model == "base"
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    siglip = "samples.prompt_model=google/siglip2-base-patch16-224"
    assert "pip install sentencepiece" in cli("check", path, "--set", siglip, status=2)


def test_masks_serve_the_judge_without_masking_the_loss(judged_file, tmp_path):
    without = plan_of(path := judged_file())
    Image.new("L", (24, 24), 255).save(tmp_path / "images" / "0-masklabel.png")
    plan = plan_of(path)
    assert [bool(example.subject_mask) for example in plan.dataset.training].count(True) == 1 and not plan.warnings
    assert plan.dataset.fingerprint == without.dataset.fingerprint and plan.judging.name != without.judging.name


@pytest.mark.parametrize(
    ("folders", "subjects"),
    [
        (["sks dog", "ohwx cat"], ["ohwx cat", "sks dog"]),
        (["sks dog", "closeups"], [""]),
        (["body", "face"], [""]),
    ],
)
def test_captioned_kohya_folders_are_subjects_if_their_trigger_words_differ(judged_file, tmp_path, folders, subjects):
    for seed, name in enumerate(folders):
        for picture in list(tiny.pictures(tmp_path / "kohya" / f"2_{name}", 2, seed=seed).iterdir()):
            picture.with_suffix(".txt").write_text(f"{name} on grass")
    plan = plan_of(judged_file(), f"data.path={tmp_path / 'kohya'}", "data.prompt=null")
    assert list(plan.dataset.by_subject) == subjects


def test_the_base_model_draws_three_pictures_of_even_the_rarest_prompt(judged_file):
    judging = plan_of(judged_file(prompts=[f"a sks toy in {place}" for place in "wxyz"], count=6)).judging
    assert min(map(judging.prompts.count, judging.prompts)) * judging.base_sets == 3
