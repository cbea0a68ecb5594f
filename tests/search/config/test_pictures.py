"""The plan for judging pictures, and what `check` refuses of it."""

import re
import shutil

import pytest

from search.store.resume import open_results
from tests.support import tiny
from tests.support.plans import plan_of
from tests.support.records import record

PROMPTS = ["a sks toy on sand", "a sks toy in snow"]


@pytest.fixture
def judged_file(tiny_sweep, tmp_path):
    def write(family="sd", search=(), **samples):
        samples = {"prompts": PROMPTS, "likeness_model": str(tiny.dino(tmp_path / "dino"))} | samples
        search = {"objective": "pictures", "max_images": 1600, "min_images": None} | dict(search)
        return tiny_sweep(family, space={"lora_rank": [2, 4]}, search=search, samples=samples)

    return write


@pytest.mark.parametrize("edit", ["samples.steps=25", "samples.steps=4", "search.min_images=16", "samples.count=12"])
def test_pictures_take_at_most_a_quarter_wherever_a_trial_stops(judged_file, cli, edit):
    plan = plan_of(path := judged_file(), edit)
    passes = len(plan.judging.prompts) * (2 * plan.file.samples.steps + 2 * 3 + 4)
    for number, images in enumerate(plan.budget.checkpoints, 1):
        assert number * passes <= images  # a trained image is three passes
    assert set(plan.budget.rungs) < set(plan.budget.checkpoints) and set(plan.judging.prompts) == set(PROMPTS)
    assert int(re.search(r"Judging \d+ pictures at .* about (\d+)%", cli("check", path, "--set", edit))[1]) <= 25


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
    plan = plan_of(judged_file(search={"max_images": 800, "reduction_factor": 3}, steps=22))
    assert len(plan.judging.prompts) == 4 and 267 < plan.budget.rungs[0] == plan.budget.checkpoint_gap <= 310


def test_a_judge_is_known_by_its_content_and_an_edit_of_it_moves_no_checkpoint(judged_file, tmp_path):
    open_results(plan := plan_of(path := judged_file())).save(record(0, [0.9]))
    moved = shutil.copytree(tmp_path / "dino", tmp_path / "moved")
    assert plan_of(path, f"samples.likeness_model={moved}").judging.name == plan.judging.name
    for edit in ("samples.likeness_model=facebook/dinov2-small", "samples.steps=100", "samples.prompts=[a, b, c]"):
        edited = plan_of(path, edit)
        assert edited.judging.name != plan.judging.name and edited.budget == plan.budget
    assert plan_of(path, "samples.steps=100", "name=new").budget != plan.budget


@pytest.mark.parametrize("objective", ["loss", "pictures"])
@pytest.mark.parametrize("trials", [3, 24])
def test_with_the_final_round_pictures_still_take_at_most_a_quarter(judged_file, objective, trials):
    edits = [f"search.objective={objective}", f"search.trials={trials}", "space.lora_rank={randint: [1, 64]}"]
    plan = plan_of(judged_file(prompts=[]), *edits, "search.scheduler=none")
    final, passes_a_picture = plan.final_round, 2 * 25 + 4
    sets = min(4, trials) * len(final.strengths) + 1
    sets += trials * len(plan.budget.checkpoints) - min(4, trials) if plan.judging else 0
    assert 0 < sets * len(final.judging.prompts) * passes_a_picture <= trials * plan.budget.max_images
