"""The judge of pictures, on the bundled model, given drawn pictures whose content is known."""

import json
import math
from dataclasses import replace
from random import Random

import pytest
import torch
from PIL import Image, ImageDraw

import search
from benchmarks.world.captions import named_in
from benchmarks.world.characters import Identity
from benchmarks.world.jobs import CAT, JOBS
from benchmarks.world.reading import read
from benchmarks.world.scenes import photograph, random_scene
from search.driver import make_plan
from search.sweep_file.paths import built_in
from search.sweep_file.reader import find_sweep_file, read_sweep_file
from tests.support import tiny
from tests.support.plans import finish, forget_accelerator, plan_of
from trainable.data.images import open_image
from trainable.evaluation.quality import qualities_of
from trainable.messages import PictureResult
from trainable.training.warm_model import WarmModel

STRANGER = Identity("blue", "green", "stripes")


def judge_of(folder, *edits):
    """The demo's judge."""
    forget_accelerator()
    plan = make_plan(read_sweep_file(find_sweep_file("cat"), edits), folder)
    return WarmModel(plan.setup, use_gpu=False).judge_for(plan.judging)


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return judge_of(tmp_path_factory.mktemp("results"), "samples.count=8")


def cats(prompts, **wrong):
    """The demo's cat where each prompt asks, but for what is wrong."""
    right = {"kind": "cat", "identity": CAT.identity, "style": "plain"}
    return [
        photograph(replace(random_scene(Random(number)), **right | {"place": named_in(prompt)[1] or "snow"} | wrong))
        for number, prompt in enumerate(prompts)
    ]


def faults(judgement):
    return [picture.fault for picture in judgement.pictures]


def test_it_wants_the_subject_in_the_place_asked_for_and_no_copy(judge):
    right, stranger, elsewhere = (
        judge.measure(cats(judge.judging.prompts, **wrong)) for wrong in ({}, {"identity": STRANGER}, {"place": "city"})
    )
    assert 0.6 < right.quality <= 1 and stranger.quality < right.quality / 10 and right.copying == 0
    assert elsewhere.prompt_following < 0.3 < 0.9 < right.prompt_following and elsewhere.quality < right.quality / 3
    assert set(faults(stranger)) <= {"unlike", "colours"}
    copies = judge.measure([open_image(each.path) for each in judge.data.training[:8]])
    assert copies.copying == 1 and copies.quality <= 0


@pytest.mark.parametrize("part", ["body", "accent"])
def test_a_subject_with_one_colour_wrong_is_a_wrong_one(judge, part):
    nearly = replace(CAT.identity, **{part: getattr(STRANGER, part)})
    prompts = judge.judging.prompts
    assert judge.measure(cats(prompts, identity=nearly)).quality < 0.3 * judge.measure(cats(prompts)).quality


def test_the_base_model_follows_its_prompts_and_lacks_the_subject(judge):
    pictures, judgement = judge.base
    assert [(read(each).kind, read(each).place) for each in pictures] == list(map(named_in, judge.judging.prompts))
    assert judgement.prompt_following > 0.9 and judgement.base_quality == 0


@torch.no_grad()
def test_the_base_model_draws_three_pictures_a_prompt_on_other_seeds_than_the_checkpoints(judge):
    drawn = {picture.tobytes() for pictures in judge.base_sets for picture in pictures}
    assert len(drawn) >= 3 * len(set(judge.judging.prompts))
    assert not drawn & {picture.tobytes() for picture in judge.draw_and_judge().pictures}


def test_search_judge_gives_the_very_quality_that_a_sweep_does(judge):
    prompts = judge.judging.prompts
    base = {prompt: [] for prompt in prompts}
    for pictures in judge.base_sets:
        for prompt, picture in zip(prompts, pictures, strict=True):
            base[prompt].append(picture)
    pictures = [*cats(prompts[:6]), *cats(prompts[6:], identity=STRANGER)]
    table = search.judge(pictures, built_in("builtin:cat"), prompts, base_pictures=base)
    assert list(table.quality) == pytest.approx(judge.measure(pictures).qualities, abs=1e-5)


def test_a_prompt_that_cannot_be_judged_counts_for_likeness_alone_and_is_named(tmp_path):
    prompts = [f"{CAT.prompt}, best quality", f"{CAT.prompt} in the snow"]
    judge = judge_of(tmp_path, f"samples.prompts={json.dumps(prompts)}", "samples.count=2")
    [said] = judge.base.judgement.assumptions.of_prompts
    assert repr(prompts[0]) in said and "likeness alone" in said
    in_the_city = judge.measure(cats(prompts, place="city")).qualities
    assert in_the_city[0] > 0.5 and in_the_city[1] < in_the_city[0] / 2
    assert judge.measure(cats(prompts, identity=STRANGER)).qualities[0] < 0.1


def test_a_prompt_without_the_subject_wants_it_to_stay_out(tmp_path):
    prompts = [f"{CAT.prompt} in the snow", "a photo of a cat on the beach"]
    judge = judge_of(tmp_path, f"samples.prompts={json.dumps(prompts)}", "samples.count=2")
    assert "tests that the subject stays out" in judge.base.judgement.assumptions.of_prompts[0]
    ours, strangers = cats(prompts), cats(prompts, identity=STRANGER)
    kept_apart, everywhere, nowhere = map(judge.measure, ([ours[0], strangers[1]], ours, strangers))
    assert kept_apart.quality > everywhere.quality > nowhere.quality and nowhere.quality < 0.1
    assert faults(kept_apart) == [None, None] and faults(everywhere) == [None, "intruder"]


def test_each_folders_subject_is_judged_against_its_own_photos(tmp_path):
    jobs = {job: f"a photo of a sks {job.kind}" for job in (CAT, JOBS["robot"])}
    for job in jobs:
        job.write_photos(tmp_path / job.name)
    folders = [{"path": job.name, "prompt": prompt} for job, prompt in jobs.items()]
    samples = {"prompts": [f"{prompt} in the snow" for prompt in jobs.values()], "steps": 8, "guidance_scale": 2.5}
    (path := tmp_path / "two.yaml").write_text(json.dumps({"model": "builtin:toybox", "data": {"folders": folders}}))
    forget_accelerator()
    plan = plan_of(path, f"samples={json.dumps(samples | {'count': 2})}")
    judge = WarmModel(plan.setup, use_gpu=False).judge_for(plan.judging)
    cat, robot = (photograph(replace(job.scenes()[0], place="snow")) for job in jobs)
    assert min(judge.measure([cat, robot]).qualities) > 0.5 and max(judge.measure([robot, cat]).qualities) < 0.1
    two_cats = judge.measure([cat, cat])
    assert two_cats.quality < 0.1 and two_cats.pictures[1].mistaken_for == jobs[CAT]
    assert "'a photo of a sks robot' as a subject" in judge.base.judgement.assumptions.of_likeness
    assert not plan.warnings
    [warning] = plan_of(path, "samples.prompts=a sks cat at night").warnings
    assert "none of samples.prompts is for 'a photo of a sks robot'" in warning


def test_two_middling_subjects_beat_a_perfect_one_beside_a_poor_one():
    def quality(*chances):
        pictures = [PictureResult(chance=each, subjects=[name]) for each, name in zip(chances, "ab", strict=True)]
        return sum(qualities_of(pictures)) / 2

    assert quality(0.4, 0.4) == pytest.approx(0.4) and quality(1, 0.1) < 0.2 and quality(1, 0) == 0


def judged_sweep(tmp_path, **samples):
    samples = {"count": 2, "steps": 1, "likeness_model": str(tiny.dino(tmp_path / "dino"))} | samples
    return {"search": {"objective": "pictures", "max_images": 96, "min_images": 48}, "samples": samples}


@pytest.mark.parametrize(
    ("family", "train"),
    [
        ("ddpm", {}),
        ("edit", {}),
        ("sd", {"method": "full", "learning_rate": 1e-3}),
        ("sdxl", {"method": "textual_inversion", "placeholder_token": "<toy>", "initializer_token": "toy"}),
        ("sd3", {"train_text_encoder": True}),
        ("flux", {"lora_dropout": 0.1}),
    ],
)
@pytest.mark.slow
def test_judging_works_for_each_family_and_leaves_training_as_it_was(worker, tmp_path, family, train):
    sections = judged_sweep(
        tmp_path, prompts=[] if family in ("ddpm", "edit") else ["a <toy> on sand", "a <toy> in snow"]
    )
    sections |= {"train": train | {"batch_size": 24}, "data": {"prompt": "a <toy>", "validation": 1}}
    sections["samples"]["prompt_model"] = None
    judged = finish(*worker(family, **sections), tmp_path / "judged")
    sections["search"]["objective"] = "loss"
    plain = finish(*worker(family, **sections), tmp_path / "plain")
    assert [each.losses for each in judged.evaluations] == [each.losses for each in plain.evaluations]
    for quality in judged.judgements.values():
        assert all(map(math.isfinite, quality.qualities)) and len(quality.qualities) == 2
        assert quality.prompt_following is None or family not in ("ddpm", "edit")
    assert len(judged.judgements) == 2 == len(list((tmp_path / "judged" / "samples").iterdir()))


def test_a_model_that_follows_no_prompt_stops_no_sweep(sweep_file, cli, tmp_path):
    prompts = [f"a sks toy {setting}" for setting in ("on sand", "in snow", "at night", "in a city")]
    path = sweep_file("sd", **judged_sweep(tmp_path, prompts=prompts, count=4, prompt_model="base"))
    assert "trial 0 completed" in cli("train", path)


def test_a_style_that_keeps_to_its_figures_may_not_take_the_photos_ground_along():
    random = Random(0)

    def figure(ground, colour):
        picture = Image.new("RGB", (16, 16), ground)
        left, top, pen = random.randint(2, 5), random.randint(2, 5), ImageDraw.Draw(picture)
        random.choice([pen.ellipse, pen.rectangle])((left, top, left + 8, top + 8), colour)
        return picture

    photos, prompt = [figure("white", "magenta") for _ in range(8)], "a sks shape on sand"
    base = {prompt: [figure("tan", colour) for colour in ("green", "navy", "brown", "teal")]}
    pictures = [figure(ground, "magenta") for ground in ("tan", "white") for _ in range(4)]
    table = search.judge(pictures, photos, prompt, base_pictures=base, likeness_of="style")
    assert table.prompt_following[:4].min() > 0.9 and table.prompt_following[4:].max() < 0.1
