"""`train.start_from`, from the file that is named to the weights that come out."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from search.sweep_file.reader import read_sweep_file
from tests.support import ROOT, tiny
from tests.support.plans import plan_of
from tests.support.records import all_that_is_said
from tests.support.shell import pasted
from tests.support.sweeps import sweep_here
from trainable.errors import InputError

pytestmark = pytest.mark.usefixtures("no_charts")

BEST = "best/pytorch_lora_weights.safetensors"
NO_SAMPLES = {"count": 0}
# For each of kohya's layers: its name here, its shape, and its rank.
LAYERS = {
    "lora_unet_down_blocks_1_attentions_0_transformer_blocks_0_attn2_to_k": (
        "unet.down_blocks.1.attentions.0.transformer_blocks.0.attn2.to_k",
        (32, 16),
        6,
    ),
    "lora_unet_up_blocks_0_resnets_0_conv2": ("unet.up_blocks.0.resnets.0.conv2", (32, 32, 3, 3), 2),
    "lora_te_text_model_encoder_layers_1_mlp_fc1": ("encoder.layers.1.mlp.fc1", (32, 16), 3),
}


@pytest.fixture
def kohyas(tmp_path):
    """A file of mixed ranks with an alpha of 1, and what it adds to each layer."""
    torch.manual_seed(0)
    tensors, updates = {}, {}
    for name, (ours, (outputs, *inputs), rank) in LAYERS.items():
        down, up = torch.randn(rank, *inputs) / 10, torch.randn(outputs, rank, *[1] * (len(inputs) - 1)) / 10
        tensors |= {f"{name}.lora_down.weight": down, f"{name}.lora_up.weight": up, f"{name}.alpha": torch.tensor(1.0)}
        updates[ours] = up.flatten(1) @ down.flatten(1) / rank
    save_file(tensors, tmp_path / "v1.safetensors")
    return tmp_path / "v1.safetensors", updates


def update_in(weights, layer):
    [down] = [name for name in weights if name.endswith(f"{layer}.lora_A.weight")]
    return weights[down.replace("lora_A", "lora_B")].flatten(1) @ weights[down].flatten(1)


@pytest.mark.parametrize("shape", [{}, {"lora_rank": 8, "lora_alpha": 2, "lora_targets": "attention+ff"}])
def test_at_a_rate_of_nothing_the_result_is_the_lora_that_it_started_from(sweep_file, kohyas, shape):
    path, updates = kohyas
    train = {"start_from": path.name, "learning_rate": 0} | shape
    weights = load_file(sweep_here(sweep_file("sd", train=train, samples=NO_SAMPLES)).folder / BEST)
    for layer, update in updates.items():
        assert torch.allclose(update_in(weights, layer), update, atol=1e-7)
    assert sum(bool(weight.any()) for name, weight in weights.items() if "lora_B" in name) == len(updates)


def test_a_lower_rank_gets_the_nearest_lora_of_that_rank_with_a_warning(sweep_file, kohyas):
    path, updates = kohyas
    file = sweep_file("sd", train={"start_from": path.name, "learning_rate": 0, "lora_rank": 2}, samples=NO_SAMPLES)
    weights, kept, whole = load_file(sweep_here(file).folder / BEST), 0, 0
    for layer, update in updates.items():
        left, strengths, right = torch.linalg.svd(update, full_matrices=False)
        assert torch.allclose(update_in(weights, layer), left[:, :2] * strengths[:2] @ right[:2], atol=1e-6)
        kept, whole = kept + strengths[:2].square().sum(), whole + strengths.square().sum()
    assert any(f"That keeps {kept / whole:.0%} of it" in warning for warning in plan_of(file).warnings)


def test_the_recipe_reproduces_the_winner_once_the_file_is_gone_and_no_path_is_exported(sweep_file, kohyas, cli):
    path, _ = kohyas
    file = sweep_file("sd", train={"start_from": path.name}, space={"lora_rank": [6, 8]}, samples=NO_SAMPLES)
    folder = sweep_here(file).folder
    path.unlink()
    cli("train", folder / "best" / "recipe.yaml")
    first, again = load_file(folder / BEST), load_file(folder.with_name("sweep-best") / BEST)
    assert first.keys() == again.keys() and all(torch.equal(first[name], again[name]) for name in first)
    with safe_open(folder / BEST, "pt") as exported:
        assert "/" not in json.loads(exported.metadata()["recipe"])["start_from"]


def test_a_sweep_carries_on_with_the_same_weights_under_any_name_and_not_with_others(sweep_file, kohyas):
    path, _ = kohyas
    file = sweep_file("sd", train={"start_from": path.name}, samples=NO_SAMPLES)
    results = sweep_here(file)
    moved = shutil.move(path, path.with_name("moved.safetensors"))
    assert sweep_here(file, f"train.start_from={moved}").records == results.records
    with pytest.raises(InputError, match=r"was another LoRA, which is kept as") as refusal:
        sweep_here(file, f"train.start_from={results.folder / BEST}")
    copy = re.search(r"kept as (\S+), so", str(refusal.value))[1]
    assert sweep_here(file, f"train.start_from={copy}").records == results.records


def test_new_photos_go_on_from_the_winner_as_the_refusal_advises(sweep_file, cli, tmp_path):
    file = sweep_file(train={"learning_rate": 0.003}, data={"validation": 0}, samples=NO_SAMPLES)
    cli("train", file)
    tiny.pictures(tmp_path / "images", count=8)
    flags = re.search(r"To go on from its winner, add `(.*)`", cli("train", file, status=2))[1]
    cli("train", file, *pasted(flags))
    gone_on, anew = (sweep_here(file, *edits).records[0] for edits in (pasted(flags)[1::2], ["name=anew"]))
    assert gone_on.score < gone_on.first_score < 1
    # The two share their seed, so they would be equal if the start were ignored.
    assert gone_on.first_score < anew.first_score and gone_on.score < anew.score


def test_a_result_that_is_no_better_than_its_start_says_so(sweep_file):
    file = sweep_file(train={"learning_rate": 0.003}, samples=NO_SAMPLES)
    first = sweep_here(file)
    still = sweep_here(file, "name=still", f"train.start_from={first.folder / BEST}", "train.learning_rate=0")
    assert still.records[0].first_score == pytest.approx(first.records[0].score)
    assert "Next      It is no better than the LoRA that it started from" in all_that_is_said(still)


def test_no_advice_goes_on_from_a_winner_that_some_recipe_could_not(sweep_file, cli, tmp_path):
    file = sweep_file("sd", space={"lora_variant": ["lora", "lokr"]}, samples=NO_SAMPLES)
    assert "start_from" not in all_that_is_said(sweep_here(file))
    tiny.pictures(tmp_path / "images", count=8)
    assert "start_from" not in cli("run", file, status=2)


def test_both_files_of_two_denoisers_are_found_from_one(sweep_file):
    file = sweep_file("wan-experts", samples=NO_SAMPLES)
    first = sweep_here(file)
    high, low = (first.folder / name for name in first.manifest.best_weights)
    second = sweep_here(file, "name=second", f"train.start_from={high}", "train.learning_rate=0")
    for own, name in zip((high, low), second.manifest.best_weights, strict=True):
        before, after = load_file(own), load_file(second.folder / name)
        assert all(torch.equal(before[key], after[key]) for key in before)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("train.start_from=nowhere.safetensors", "doesn't exist"),
        ("train.start_from=.", "is a folder. Name one file, such as .*v1.safetensors"),
        ("train.start_from=sweep.yaml", "can't go on from sweep.yaml. It can't be read"),
        ("train.train_text_encoder=false", "adapts the text encoder too"),
        ("train.lora_variant=dora", "train.start_from is a lora, which can only go on as one"),
        ("train.method=full", "only applies to method: lora"),
        ("space.start_from=[a, b]", "can't be searched"),
    ],
)
def test_a_start_that_cannot_work_is_refused_with_its_cause(tiny_sweep, kohyas, tmp_path, monkeypatch, edit, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        plan_of(tiny_sweep("sd", train={"start_from": "v1.safetensors"}), edit)


@pytest.mark.parametrize(
    ("source", "after", "addition"),
    [
        ("kohya.toml", "network_dim = 32\n", 'network_weights = "v1.safetensors"\n'),
        ("kohya_ss.json", "{", '"lora_network_weights": "v1.safetensors", '),
        ("onetrainer.json", "{", '"lora_model_name": "v1.safetensors", '),
        ("ai-toolkit.yaml", "network: {", "pretrained_lora_path: v1.safetensors, "),
    ],
)
def test_import_carries_the_lora_that_another_trainer_goes_on_from(cli, tmp_path, source, after, addition):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "trainers", tmp_path / "theirs")
    (folder / "v1.safetensors").touch()
    (folder / source).write_text((folder / source).read_text().replace(after, after + addition, 1))
    said = cli("import", folder / source, "--output", "imported.yaml")
    file = read_sweep_file(tmp_path / "imported.yaml")
    assert file.train.start_from == str(Path("theirs/v1.safetensors")) and "lora_rank" not in file.space
    assert "v1.safetensors" not in said


def test_export_cuts_a_lora_to_the_nearest_of_a_lower_rank(sweep_file, cli, tmp_path):
    whole = load_file(sweep_here(sweep_file("sd", train={"lora_rank": 8}, samples=NO_SAMPLES)).folder / BEST)
    said = cli("export", "sweep", "--rank", 2, "--dtype", "fp32", "--output", "small.safetensors")
    small, kept, total = load_file(tmp_path / "small.safetensors"), 0, 0
    for layer in (name.removesuffix(".lora_A.weight") for name in whole if ".lora_A." in name):
        left, strengths, right = torch.linalg.svd(update_in(whole, layer), full_matrices=False)
        assert torch.allclose(update_in(small, layer), left[:, :2] * strengths[:2] @ right[:2], atol=1e-5)
        kept, total = kept + strengths[:2].square().sum(), total + strengths.square().sum()
    assert f"At rank 2, it keeps {kept / total:.1%}" in said

    cli("export", "sweep", "--rank", 2, "--format", "kohya", "--output", "kohya.safetensors")
    assert {float(each) for name, each in load_file(tmp_path / "kohya.safetensors").items() if "alpha" in name} == {2}
    assert "has a rank of 8" in cli("export", "sweep", "--rank", 8, "--output", "same.safetensors", status=2)
