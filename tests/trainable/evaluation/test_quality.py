"""The judge of pictures, on the bundled model, given drawn pictures whose content is known."""

from dataclasses import replace
from random import Random

import pytest
import torch
import transformers

from benchmarks.world.captions import named_in
from benchmarks.world.characters import Identity
from benchmarks.world.jobs import DEMO
from benchmarks.world.reading import read
from benchmarks.world.scenes import photograph, random_scene
from search.config.reader import find_sweep_file, read_sweep_file
from search.driver import make_plan
from tests.support import tiny
from tests.support.plans import finish, forget_accelerator
from trainable.data.images import open_image
from trainable.evaluation.prompt_following import following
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
    assert right.quality > 3 * stranger.quality and right.likeness > stranger.likeness
    assert at_home.likeness > right.likeness and at_home.prompt_following < 0.5 < 0.9 < right.prompt_following
    assert right.quality > at_home.quality and copies.copying > 0.999 and copies.quality < 0.001


def test_the_bundled_model_follows_its_prompts(warm):
    pictures, quality = judge_of(warm).base
    assert [(read(each).kind, read(each).place) for each in pictures] == list(map(named_in, warm.setup.judging.prompts))
    assert quality.prompt_following > 0.9 and not any(map(DEMO.is_right, pictures, warm.setup.judging.prompts))


@pytest.mark.parametrize(
    ("misfits", "expected"), [([1, 2, 3], 1), ([1.1, 1, 3, 3, 3], 0.95), ([3, 1, 3], 0), ([2, 1], 0)]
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
def test_judging_works_for_each_family_and_leaves_training_as_it_was(worker, tmp_path, family, train):
    sections = judged_sweep(
        tmp_path, prompts=[] if family in ("ddpm", "edit") else ["a <toy> on sand", "a <toy> in snow"]
    )
    sections |= {"train": train | {"batch_size": 24}, "data": {"prompt": "a <toy>"}}
    judged = finish(*worker(family, **sections), tmp_path / "judged")
    sections["search"]["objective"] = "loss"
    plain = finish(*worker(family, **sections), tmp_path / "plain")
    assert [each.losses for each in judged.evaluations] == [each.losses for each in plain.evaluations]
    for quality in judged.judgements.values():
        assert all(0 <= each <= 1 for each in quality.qualities) and len(quality.qualities) == 2
        assert (quality.prompt_following is None) == (family in ("ddpm", "edit"))
    assert len(judged.judgements) == 2 == len(list((tmp_path / "judged" / "samples").iterdir()))


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_an_image_text_model_can_judge_the_prompts(worker, tmp_path, kind):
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
    stock.save_pretrained(tmp_path / "judge"), processor.save_pretrained(tmp_path / "judge")

    loaded, _ = worker("sd", **judged_sweep(tmp_path, prompts=["sand", "snow"], prompt_model="judge"))
    [picture, _], quality = judge_of(loaded.warm).base
    length = config.text_config.max_position_embeddings
    inputs = processor(
        text=["sand", "snow"], images=picture, padding="max_length", max_length=length, return_tensors="pt"
    )
    misfits = judge_of(loaded.warm).quality_judge.prompt_judge.misfits(picture, ["sand", "snow"])
    torch.testing.assert_close(misfits, -stock(**inputs).logits_per_image[0])
    assert 0 <= quality.prompt_following <= 1
