"""Sweeps that each released version stored open whole, and carry on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import search
from search.output.best import recipe_file
from search.store.files import Store
from search.store.migrations import migrated_manifest, migrated_record
from search.store.results import Results
from search.sweep_file.schema import SECTIONS
from search.tools.pick.voting import Voting
from tests.support import ROOT
from tests.support.plans import plan_of
from tests.support.records import all_that_is_said
from tests.support.sweeps import rows, sweep_here
from tests.trainable.data.test_held_out import bursts
from trainable.config import Recipe
from trainable.formats.migrations import FORMAT_VERSION

pytestmark = pytest.mark.usefixtures("no_charts")

FIXTURES = ROOT / "tests" / "fixtures"
STORED = [
    "format-1/toy",
    "format-3/toy",
    "format-3-pictures/toy",
    "format-3-pictures/stopped",
    "format-4/toy",
    "format-4-chosen/voted",
    "format-4-chosen/ranked",
    "format-5/toy",
]
WEIGHTS = "pytorch_lora_weights.safetensors"


@pytest.fixture
def stored(tmp_path, empty_store):
    """Puts a fixture's sweep into results/, with its file and inputs beside that, and returns its folder."""

    def unpack(name):
        fixture = (FIXTURES / name).parent
        shutil.copytree(fixture / "inputs", tmp_path / "inputs"), shutil.copy(fixture / "toy.yaml", tmp_path)
        folder = shutil.copytree(FIXTURES / name, tmp_path / "results" / Path(name).name)
        shutil.copy(empty_store, folder.parent)
        return folder

    return unpack


def edit_json(path, change):
    for copy in path.parent.glob(f"{path.name}*"):
        change(content := json.loads(copy.read_text()))
        copy.write_text(json.dumps(content))


@pytest.mark.parametrize("name", STORED)
def test_it_opens_with_every_value_of_its_table_and_nothing_is_written(stored, cli, name):
    folder = stored(name)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    table, records = search.load(folder.name, folder.parent).trials, Results.open(Store(folder)).records
    for number, row in enumerate(rows(folder)):
        record = records[int(row["trial"])]
        if "final_quality" not in row and record.final and record.objective.by_pictures:
            # These columns held a finalist's values from the final round, which is now apart.
            for column in ("quality", "likeness", "prompt_following"):
                assert row.pop(column) == str(getattr(record.final, column) or "")
            [exported] = [each for each in record.evaluations if each.images == record.weights.images] or [None]
            assert [row.pop(column) for column in ("score", "val_loss")] == [
                str(getattr(exported, column, "")) for column in ("score", "val_loss")
            ]
        for column, cell in row.items():
            value = table[column][number]
            if cell == "":
                assert table[column].isna()[number] or value == "", column
            else:
                assert value == float(cell) if isinstance(value, float) else str(value) == cell, column
    assert "trial" in cli("status", folder.name).lower()
    cli("export", folder.name, "--output", "a.safetensors")
    assert any(weight.any() for name, weight in load_file("a.safetensors").items() if "lora_B" in name)
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert "Leaderboard" in Path(cli("report", folder.name).strip()).read_text()


@pytest.mark.parametrize("name", STORED)
def test_a_migration_writes_out_every_key_so_that_no_default_stands_in(name):
    store = Store(FIXTURES / name)
    settings = migrated_manifest(json.loads(store.read("sweep.json")), store)["settings"]
    assert {section: settings[section].keys() for section in SECTIONS} == {
        section: kind.model_fields.keys() for section, kind in SECTIONS.items()
    }
    recipe = migrated_record(json.loads(store.read("trials/0001/record.json")), store)["recipe"]
    assert recipe.keys() == Recipe.model_fields.keys()


def test_a_finished_sweep_keeps_its_verdict_its_strength_and_its_pictures(stored, cli):
    folder = stored("format-3-pictures/toy")
    results = search.load("toy", folder.parent)
    assert results.is_final and "Trial 1 wins" in results.verdict
    assert "An earlier release's judge" in results.verdict and "Run the sweep again" in results.verdict
    assert results.winner.weights == folder / "best" / WEIGHTS
    assert "Warning" not in cli("export", "toy", "--output", "a.safetensors", "--dtype", "fp32")
    np.testing.assert_equal(load_file("a.safetensors"), load_file(folder / "best" / WEIGHTS))
    assert Path(cli("report", "toy").strip()).read_text().count("<img") == 3 + 4 * 4  # the photos, and four rows


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags", "as_it_was"),
    [
        ("format-3/toy", [], []),
        ("format-3-pictures/toy", [], ["data.validation=1"]),
        ("format-3-pictures/stopped", ["search.scheduler=none"], ["data.validation=1"]),
        ("format-4/toy", [], []),
    ],
)
def test_it_carries_on_to_what_a_new_sweep_finds(stored, tmp_path, name, flags, as_it_was):
    """An earlier judge may have led to other rates and checkpoints. So each trial is held against a new run."""
    folder = stored(name)
    before = Results.open(Store(folder))
    carried_on = sweep_here(tmp_path / "toy.yaml", f"name={folder.name}", *flags)
    anew = sweep_here(tmp_path / "toy.yaml", "name=anew", *flags, *as_it_was)
    assert carried_on.records[0].evaluations == before.records[0].evaluations
    assert carried_on.records.keys() == anew.records.keys()
    for old, new in zip(carried_on.records.values(), anew.records.values(), strict=True):
        if old.recipe != new.recipe and before.has_an_earlier_judge:
            alone = [f"name=alone-{old.trial}", f"train.learning_rate={old.recipe.learning_rate}", "search.trials=1"]
            new = sweep_here(tmp_path / "toy.yaml", *alone, *flags, *as_it_was).records[0]
        is_as_stored = old.trial in before.records and before.records[old.trial].status == "pruned"
        expected = before.records[old.trial] if is_as_stored else new
        assert (old.status, old.images_seen) == (expected.status, expected.images_seen)
        scores = [each.score for each in new.evaluations if each.images <= old.images_seen]
        assert old.recipe == new.recipe and [each.score for each in old.evaluations] == pytest.approx(scores)
        assert old.values[old.kept_images] == pytest.approx(new.values[old.kept_images], abs=1e-5)
        if not before.has_an_earlier_judge:
            assert (old.value, old.strength) == (pytest.approx(new.value, abs=1e-5), new.strength)
    assert json.loads((folder / "sweep.json").read_text())["format_version"] == FORMAT_VERSION
    results = search.load(folder.name, folder.parent)
    assert results.is_final and "earlier" not in results.verdict


def test_the_recipe_of_a_sweep_that_held_a_photo_out_still_does(stored):
    results = Results.open(Store(stored("format-3-pictures/toy")))
    assert "validation: 1\n" in recipe_file(results, results.records[1], "again")


def test_format_1_carries_on(stored, tmp_path):
    before = rows(stored("format-1/toy"))
    carried_on = rows(sweep_here(tmp_path / "toy.yaml").folder)
    assert [row["score"] for row in carried_on[:3]] == [row["score"] for row in before[:3]]
    assert carried_on[3]["status"] in ("completed", "pruned") and before[3]["status"] == "interrupted"


def test_format_1_keeps_its_split_and_its_weights_unless_its_file_says_otherwise(stored, tmp_path):
    edit_json(stored("format-1/toy") / "sweep.json", lambda old: old["settings"]["train"].update(method="full"))
    shutil.rmtree(tmp_path / "inputs" / "images")
    bursts(tmp_path / "inputs" / "images", [2, 2, 2, 2])
    old, new = (plan_of(tmp_path / "toy.yaml", f"name={name}", "train.method=full") for name in ("toy", "new"))
    assert (len(old.dataset.training), len(new.dataset.training)) == (7, 6)
    method = old.file.train.method_spec
    assert old.file.search.losers_kept(method) > 1000 and new.file.search.losers_kept(method) == 0
    assert plan_of(tmp_path / "toy.yaml", "search.keep_weights=2").file.search.keep_weights == 2


@pytest.mark.parametrize(("losses", "validation", "images"), [(4, None, 1), (6, None, 3), (4, 4.0, 4), (8, 0.1, 8)])
def test_format_1_is_taken_to_have_held_out_the_fewest_images_that_it_can_have(stored, losses, validation, images):
    folder = stored("format-1/toy")
    edit_json(folder / "sweep.json", lambda old: old["settings"]["data"].update(validation=validation))
    edit_json(folder / "trials/0000/record.json", lambda old: old.update(base_losses=[[1.0]] * losses))
    assert Results.open(Store(folder)).manifest.held_out == images


@pytest.mark.parametrize(
    ("fields", "said"),
    [({"out_of_time": True, "planned_trials": 5}, "stopped at search.max_hours"), ({"trials_given_up": 5}, "3 of 8")],
)
def test_format_3_still_says_why_it_ended(stored, fields, said):
    def change(old):
        old.update(fields)
        old["settings"]["search"]["max_hours"] = 1

    edit_json((folder := stored("format-3-pictures/toy")) / "sweep.json", change)
    assert said in all_that_is_said(Results.open(Store(folder)))


@pytest.mark.parametrize(("version", "message"), [(99, "newer diffsweep"), (2, "no release wrote")])
def test_a_format_that_was_never_released_is_refused(stored, cli, version, message):
    edit_json(stored("format-3/toy") / "sweep.json", lambda old: old.update(format_version=version))
    assert message in cli("status", "toy", status=2)


def test_a_released_verdict_whose_drift_was_nan_no_longer_stands(stored):
    folder = stored("format-3/toy")
    edit_json(folder / "trials/0000/record.json", lambda old: old.update(inspection={"drift": None}))
    [[judgement]] = Results.open(Store(folder)).records[0].rounds.values()
    assert judgement.is_broken


def test_a_released_sweep_can_be_voted_on_as_it_is(stored, cli):
    voting = Voting(Store(stored("format-3-pictures/toy")))
    last = voting.ballot.finalists[-1]
    while pair := voting.ballot.next_pair:
        voting.vote(voting.state()["turn"], {pair.left: "left", pair.right: "right"}.get(last, "equal"))
    assert last.trial != 1 and f"Trial {last.trial} wins by your vote" in cli("status", "toy")


def test_a_released_verdict_stands_though_its_user_has_taken_best_away(stored):
    folder = stored("format-4-chosen/ranked")
    before = search.load("ranked", folder.parent)
    shutil.rmtree(folder / "best")
    assert search.load("ranked", folder.parent).verdict == before.verdict


def test_a_released_vote_and_a_released_ranking_keep_their_winners(stored):
    results = stored("format-4-chosen/voted").parent
    shutil.copytree(FIXTURES / "format-4-chosen/ranked", results / "ranked")
    voted, ranked = (search.load(name, results) for name in ("voted", "ranked"))
    assert voted.is_final and "Trial 0 wins by your vote" in voted.verdict and "quality is 0.638" in voted.verdict
    assert ranked.is_final and "cat-0.safetensors wins" in ranked.verdict and "quality is -0.129" in ranked.verdict
    assert voted.winner.weights.parent.name == ranked.winner.weights.parent.name == "best"


@pytest.mark.slow
def test_a_sweep_of_an_earlier_judge_is_judged_anew_with_no_edit_and_no_training(stored, cli, tmp_path):
    folder = stored("format-4-chosen/voted")
    assert "earlier release's judge" in cli("status", "voted")
    before = Results.open(Store(folder))
    after = sweep_here(tmp_path / "toy.yaml", "name=voted")
    for old, new in zip(before.records.values(), after.records.values(), strict=True):
        assert new.evaluations == old.evaluations
        assert -0.5 < new.value <= 1 and new.value != old.value
    assert "earlier" not in cli("status", "voted") and "Its quality for each prompt" in all_that_is_said(after)
    assert (after.records[0].strength, after.records[0].weights.file) == (1.3, after.votes.pick.weights.file)


@pytest.mark.slow
def test_a_ranking_of_an_earlier_judge_is_judged_anew(stored, cli):
    stored("format-4-chosen/ranked")
    cli("rank", "toy.yaml", "inputs/loras", "--set", "name=ranked")
    assert "earlier" not in cli("status", "ranked") and search.load("ranked").trials.quality.between(-0.5, 1).all()


@pytest.mark.slow
def test_format_5_keeps_where_its_winner_fails_and_carries_on(stored, cli, tmp_path):
    before = Results.open(Store(stored("format-5/toy")))
    assert "Its weakest prompt is" in cli("status", "toy")
    after = sweep_here(tmp_path / "toy.yaml", "search.trials=3")
    assert after.records[2].status == "completed"
    assert all(after.records[trial].evaluations == record.evaluations for trial, record in before.records.items())


def test_a_released_wan_sweep_keeps_the_size_that_it_was_given_by_default():
    store = Store(FIXTURES / "format-4" / "toy")
    manifest = json.loads(store.read("sweep.json")) | {"family": "wan", "resolution": 1280}
    manifest["settings"]["data"]["resolution"] = None
    assert migrated_manifest(manifest, store)["kept_defaults"] == {"data.resolution": 1280}
