"""`diffsweep export`'s choice of weights, its trigger words and its model card."""

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file

from search.output.model_card import write_card
from search.planning.trigger_words import trigger_words_of
from search.verdict.decision import decide
from tests.support import tiny
from tests.support.plans import plan_of
from tests.support.sweeps import sweep_here
from trainable.messages import PictureResult

pytestmark = pytest.mark.usefixtures("no_charts")

BIG_STEPS = {"batch_size": 100}
PROMPTS = ["a sks toy: in `snow`", "a sks toy at night"]


@pytest.fixture
def judged(sweep_file, tmp_path, monkeypatch):
    """A sweep that pictures decide, none of which the judge takes for a copy."""
    monkeypatch.setattr("trainable.evaluation.copying.CopyDetector.copying", lambda *_: 0.0)
    samples = {"prompts": PROMPTS, "steps": 1, "count": 4, "likeness_model": str(tiny.dino(tmp_path / "dino"))}
    return sweep_here(
        sweep_file("sd", samples=samples, search={"max_images": 1200, "min_images": 400}, train=BIG_STEPS)
    )


def test_it_says_which_weights_it_wrote_and_takes_any_that_were_kept(cli, judged, tmp_path):
    record = decide(judged).winner.first
    said = f"from {record.weights.images:,} images, at strength {record.strength:g}."
    assert said in cli("export", "sweep", "--output", "winner.safetensors") and len(record.saved) > 1
    for images in record.saved:
        flags = ["--at", f"{images:,}", "--strength", 0.5, "--dtype", "fp32", "--output", f"{images}.safetensors"]
        assert f"from {images:,} images, at strength 0.5." in cli("export", "sweep", *flags)
        own, exported = load_file(judged.folder / record.weights_at(images).file), load_file(f"{images}.safetensors")
        assert all(torch.equal(exported[name], own[name] * (0.5 if "lora_B" in name else 1)) for name in own)
    refusal = cli("export", "sweep", "--at", 3, "--output", "no.safetensors", status=2)
    assert all(f"{images:,}" in refusal for images in record.saved) and not (tmp_path / "no.safetensors").exists()
    assert "takes no --at" in cli(
        "export", "sweep", "--at", 3, "--format", "ai-toolkit", "--output", "a.yaml", status=2
    )


def test_the_hub_reads_the_card_which_has_samples_and_nothing_private(cli, judged, tmp_path):
    cli("export", "sweep", "--card", "--output", "hub/toy.safetensors")
    card = ModelCard.load(tmp_path / "hub" / "README.md")
    assert card.data.instance_prompt == "a sks toy" and card.data.base_model is None  # which is a local folder
    assert [each["text"] for each in card.data.widget] == PROMPTS
    shown = [(tmp_path / "hub" / each["output"]["url"]).read_bytes() for each in card.data.widget]
    assert shown == [path.read_bytes() for path in judged.samples(decide(judged).winner.first)[:2]]
    assert "pipe.load_lora_weights('toy.safetensors')" in card.text and "| learning_rate | `0.01` |" in card.text
    files = [path for path in (tmp_path / "hub").rglob("*") if path.is_file()]
    assert len(files) == 4 and not any(str(tmp_path.parent).encode() in path.read_bytes() for path in files)

    refusal = cli("export", "sweep", "--card", "--output", "hub/again.safetensors", status=2)
    assert "README.md, which exists already" in refusal and not (tmp_path / "hub" / "again.safetensors").exists()
    cli("export", "sweep", "--card", "--output", refusal.split()[-1])


def test_a_card_names_a_model_on_the_hub_and_shows_no_sample_that_may_be_a_copy(judged, tmp_path):
    judged.manifest.settings["model"], record = "owner/model", decide(judged).winner.first

    def card_with(name, **measures):
        changed = record.model_copy(update={"final": record.final.model_copy(update=measures)})
        path, why_none = write_card(judged, changed, changed, None, [tmp_path / name / "a.safetensors"], "kohya")
        return ModelCard.load(path).data, why_none

    card, _ = card_with("some", copying=0.9, pictures=[PictureResult(chance=each) for each in (0.1, 0.1, 0.9, 0.1)])
    assert card.base_model == "owner/model" and [each["output"]["url"] for each in card.widget] == ["samples/02.png"]
    card, why_none = card_with("unchecked", copying=None)
    assert not card.get("widget") and "weren't checked" in why_none and not (tmp_path / "unchecked/samples").exists()
    judged.manifest.family = "edit"
    card, why_none = card_with("edits")
    assert not card.get("widget") and "made from your own photos" in why_none


@pytest.mark.parametrize(
    ("captions", "expected"),
    [
        ({"10_sks dog": [None] * 2, "10_ohwx cat": [None] * 2}, "ohwx cat, sks dog"),
        ({"1_sks": ["sks, dog, sitting", "sks, dog, asleep"], "1_ohwx": ["ohwx, a", "ohwx, b"]}, "ohwx, sks, dog"),
        ({"all": ["a sks dog", "sks dog asleep", "the TOK cat", "TOK cat and sks dog", "TOK cat"]}, "TOK, sks"),
        ({"all": ["1girl, sks, beach", "1girl, sks, a", "1girl, ohwx, sofa", "1girl, ohwx, b"]}, "ohwx, sks"),
        ({"all": ["mira, 1girl, beach", "mira, 1girl, sofa"]}, "mira, 1girl"),
        ({"all": ["a dog on a VHS tape", "a dog", "a NASA dog"]}, ""),
    ],
)
def test_a_lora_of_several_subjects_has_all_their_trigger_words(tiny_sweep, tmp_path, captions, expected):
    for seed, (name, texts) in enumerate(captions.items()):
        folder = tiny.pictures(tmp_path / "images" / name, len(texts), seed=seed)
        for number, text in enumerate(filter(None, texts)):
            (folder / f"{number}.txt").write_text(text)
    assert trigger_words_of(plan_of(tiny_sweep("sd", data={"prompt": None, "validation": 0}))) == expected
