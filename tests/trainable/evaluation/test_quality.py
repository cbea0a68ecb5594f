"""The judge of pictures, on the bundled model, given drawn pictures whose content is known."""

import json
import re
from contextlib import nullcontext
from dataclasses import replace
from random import Random

import pytest
import torch
import transformers

import search
from benchmarks.world.captions import named_in
from benchmarks.world.characters import Identity
from benchmarks.world.jobs import DEMO, JOBS
from benchmarks.world.reading import read
from benchmarks.world.scenes import photograph, random_scene
from search.config.reader import find_sweep_file, read_sweep_file
from search.driver import make_plan
from tests.support import tiny
from tests.support.plans import finish, forget_accelerator, plan_of
from trainable.data.images import open_image
from trainable.evaluation.prompt_following import ImageTextJudge, following
from trainable.training.warm_model import WarmModel


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    forget_accelerator()
    plan = make_plan(read_sweep_file(find_sweep_file("cat"), ["samples.count=8"]), tmp_path_factory.mktemp("results"))
    return WarmModel(plan.setup, use_gpu=False)


def judge_of(warm):
    return warm.judge_for(warm.setup.judging)


@torch.no_grad()
def test_it_wants_the_subject_in_the_place_asked_for_and_no_copy(warm):
    def judged(**wrong):
        scenes = [
            replace(
                random_scene(Random(n)), kind="cat", identity=DEMO.identity, style="plain", place=named_in(prompt)[1]
            )
            for n, prompt in enumerate(warm.setup.judging.prompts)
        ]
        return judge_of(warm).measure([photograph(replace(scene, **wrong)) for scene in scenes])

    right, stranger, at_home = judged(), judged(identity=Identity("blue", "green", "stripes")), judged(place="city")
    copies = judge_of(warm).measure([open_image(each.path) for each in warm.setup.dataset.training[:8]])
    assert 0.7 < right.quality < 1.3 and stranger.quality < right.quality / 2  # a true new photo has about 1
    assert at_home.prompt_following < 0.3 < 0.9 < right.prompt_following and at_home.quality < right.quality / 3
    assert copies.copying == 1 and copies.quality <= 0


@torch.no_grad()
def test_the_base_model_has_a_quality_of_0_over_three_pictures_a_prompt(warm):
    judge, judging = judge_of(warm), warm.setup.judging
    sets = [judge.draw_and_judge(nullcontext, heat) for heat in range(judging.base_sets)]
    assert len({picture.tobytes() for pictures, _ in sets for picture in pictures}) >= 3 * len(set(judging.prompts))
    assert sum(judgement.quality for _, judgement in sets) == pytest.approx(0, abs=1e-5)
    at_checkpoints = judge.draw_and_judge(nullcontext).pictures
    assert not {picture.tobytes() for picture in at_checkpoints} & {picture.tobytes() for picture in sets[0].pictures}


def test_each_folders_subject_is_judged_against_its_own_photos(tmp_path):
    jobs = {job: f"a photo of a sks {job.kind}" for job in (DEMO, JOBS["robot"])}
    for job in jobs:
        job.write_photos(tmp_path / job.name)
    folders = [{"path": job.name, "prompt": prompt} for job, prompt in jobs.items()]
    samples = {"prompts": [f"{prompt} in the snow" for prompt in jobs.values()], "steps": 8, "guidance_scale": 2.5}
    (path := tmp_path / "two.yaml").write_text(json.dumps({"model": "builtin:toybox", "data": {"folders": folders}}))
    forget_accelerator()
    plan = plan_of(path, f"samples={json.dumps(samples | {'count': 2})}")
    judge = judge_of(WarmModel(plan.setup, use_gpu=False))
    pictures = [photograph(replace(job.scenes()[0], place="snow")) for job in jobs]
    assert min(judge.measure(pictures).qualities) > 0.5 and max(judge.measure(pictures[::-1]).qualities) < 0.1
    assert "'a photo of a sks robot' as a subject" in judge.base.judgement.assumptions.of_likeness
    assert not plan.warnings
    [warning] = plan_of(path, "samples.prompts=a sks cat at night").warnings
    assert "none of samples.prompts is for 'a photo of a sks robot'" in warning


def test_the_bundled_model_follows_its_prompts(warm):
    pictures, quality = judge_of(warm).base
    assert [(read(each).kind, read(each).place) for each in pictures] == list(map(named_in, warm.setup.judging.prompts))
    assert quality.prompt_following > 0.9 and not any(map(DEMO.is_right, pictures, warm.setup.judging.prompts))


@pytest.mark.parametrize(
    ("misfits", "expected"),
    [
        ([1, 2, 3], 1),
        ([1.1, 1, 3, 3, 3], 0.95),
        ([3, 1, 3], 0),
        ([2, 1], 0),
        ([1, 1, 1], 0),
        ([3, 1, 2, 9, 9, 9, 9], 0),
    ],
)
def test_a_near_miss_counts_and_an_ordinary_fit_does_not(misfits, expected):
    assert following(torch.tensor(misfits, dtype=torch.float32)) == pytest.approx(expected)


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
def test_judging_works_for_each_family_and_leaves_training_as_it_was(worker, tmp_path, monkeypatch, family, train):
    monkeypatch.setattr("trainable.evaluation.prompt_following._PROOF", 0)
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
        assert all(each >= -1 for each in quality.qualities) and len(quality.qualities) == 2
        assert (quality.prompt_following is None) == (family in ("ddpm", "edit"))
    assert len(judged.judgements) == 2 == len(list((tmp_path / "judged" / "samples").iterdir()))


def image_text_model(folder, kind):
    text, tokenizer = tiny.clip()
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = getattr(transformers, f"{kind}Config")(
        text_config=sizes | {"vocab_size": len(tokenizer), "eos_token_id": text.config.eos_token_id},
        vision_config=sizes | {"patch_size": 56},
    )
    stock = transformers.AutoModel.from_config(config).eval()
    processor = getattr(transformers, f"{kind}Processor")(
        getattr(transformers, f"{kind}ImageProcessorPil")(), tokenizer
    )
    stock.save_pretrained(folder), processor.save_pretrained(folder)
    return stock, processor


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_an_image_text_model_ranks_prompts_as_its_own_logits_do(tmp_path, kind):
    stock, processor = image_text_model(tmp_path, kind)
    picture, prompts = photograph(DEMO.scenes()[0]), ["sand", "snow", "a toy"]
    length = stock.config.text_config.max_position_embeddings
    inputs = processor(text=prompts, images=picture, padding="max_length", max_length=length, return_tensors="pt")
    misfits = ImageTextJudge(str(tmp_path)).misfits(picture, prompts)
    logits = stock(**inputs).logits_per_image[0]
    torch.testing.assert_close((misfits[0] - misfits) * stock.logit_scale.exp(), logits - logits[0], atol=1e-4, rtol=0)
    table = search.judge(
        picture, [picture], "a toy on sand", likeness_model=tiny.dino(tmp_path / "d"), prompt_model=tmp_path
    )
    assert 0 <= table.prompt_following[0] <= 1


@torch.no_grad()
def test_a_judge_that_fails_its_proof_gives_way_to_the_next(warm, tmp_path):
    image_text_model(tmp_path, "CLIP")
    judging = replace(warm.setup.judging, prompt_judges=(str(tmp_path), "base"))
    assumed = warm.judge_for(judging).base.judgement.assumptions
    assert assumed.prompt_judge == "base" and assumed.proof > 0.9


def test_where_no_judge_can_tell_the_prompts_nothing_trains_and_the_advice_works(sweep_file, cli, tmp_path):
    prompts = [f"a sks toy {setting}" for setting in ("on sand", "in snow", "at night", "in a city")]
    path = sweep_file("sd", **judged_sweep(tmp_path, prompts=prompts, count=4, prompt_model="base"))
    said = cli("train", path, status=2)
    assert "no judge can tell whether a picture follows these" in said and "trial 0 started" not in said
    assert "trial 0 completed" in cli("train", path, *re.search("`(--set .*)`", said)[1].split())
