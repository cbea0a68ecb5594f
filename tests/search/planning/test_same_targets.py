"""Two names for the same layers are one recipe."""

import pytest

from search.store.manifest import manifest_of
from search.sweep_file.space import extremes
from tests.support.plans import plan_of
from trainable.config import TARGET_SETS, Recipe
from trainable.models.layers import hollow_denoiser, lora_targets, targeted
from trainable.models.source import read_model
from trainable.registry.families import FAMILIES


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_the_registry_knows_which_named_sets_are_the_same_layers(family, model):
    denoiser, names = hollow_denoiser(read_model(str(model(family.name)))), [None, *TARGET_SETS]
    layers = {
        name: set(targeted(denoiser, lora_targets(denoiser, family, Recipe(lora_targets=name)))) for name in names
    }
    for one in names:
        same = [other for other in names if family.first_name_of(other) == family.first_name_of(one)]
        assert same == [other for other in names if layers[other] == layers[one]]


@pytest.mark.parametrize(
    ("baseline", "offered", "kept"),
    [
        ("attention", ["attention", "attention+ff", "all-linear"], ["attention", "attention+ff"]),
        ("all-linear", ["attention", "attention+ff", "all-linear"], ["attention", "all-linear"]),
        ("attention", ["to_q,to_k", ".*to_[qk]", "to_q"], [["to_q", "to_k"], ["to_q"]]),
    ],
)
def test_only_one_of_them_is_searched(tiny_sweep, baseline, offered, kept):
    path = tiny_sweep("krea2", train={"lora_targets": baseline}, space={"lora_targets": offered})
    plan = plan_of(path, "search.searcher=grid")
    assert extremes(plan.file.space)["lora_targets"] == kept and manifest_of(plan).search_space == plan.file.space
    assert len([warning for warning in plan.warnings if "is the same layers as" in warning]) == 1


def test_the_baseline_is_not_trained_again_under_another_name(tiny_sweep):
    assert plan_of(tiny_sweep("sd", space={"lora_targets": ["attention", "all"]}), "search.searcher=grid").trials == 2


def test_a_single_recipe_can_grow_into_a_search_of_its_targets(sweep_file, cli):
    cli("train", path := sweep_file(samples={"count": 0}))
    assert "No mistakes" in cli("check", path, "--set", "space.lora_targets=[attention, all]")
