"""What `init` writes for odd prompts, captions and names."""

from pathlib import Path

import pytest

from search.planning.starter_file import write_sweep_file
from search.sweep_file.paths import with_absolute_paths
from search.sweep_file.reader import BUNDLED, read_sweep_file
from tests.support import tiny
from trainable.models.source import read_model


@pytest.fixture
def init(tmp_path, monkeypatch):
    """Runs `init` on a folder, which gets pictures, and reads back a file that must have no mistake."""
    monkeypatch.chdir(tmp_path)

    def write(folder="dog", prompt="a toy", model="builtin:toybox", output="sweep.yaml"):
        tiny.pictures(tmp_path / folder)
        write_sweep_file(model, Path(folder), prompt, None, None, tmp_path / output)
        file = with_absolute_paths(read_sweep_file(tmp_path / output))
        assert file.document.problems == []
        return file

    return write


@pytest.mark.parametrize("character", ["\x7f", "\x85", "\x92", "\xa0", "\u2028"])
def test_any_character_of_a_prompt_or_a_folder_is_read_back(init, tmp_path, character):
    text = f"my{character}dog"
    data = init(folder=text, prompt=text).data
    assert (data.prompt, data.path) == (text, str(tmp_path / text))


def test_captions_with_a_control_character_give_the_samples_their_subject(init, tmp_path):
    for picture in list(tiny.pictures(tmp_path / "dog").iterdir()):
        picture.with_suffix(".txt").write_text("sks\x92s dog", encoding="utf-8")  # an apostrophe, wrongly converted
    assert init(prompt=None).samples.prompts[0] == "sks\x92s dog on a beach"


@pytest.mark.parametrize(("stem", "name"), [("[v2] dog", "sweep-v2-dog"), ("cache", "sweep-cache"), ("a b", "a b")])
def test_a_file_whose_name_cant_name_the_results_is_given_one_that_can(init, stem, name):
    assert init(output=f"{stem}.yaml").header.name == name


@pytest.mark.parametrize("folder", ["~", " dog", "dog "])
def test_a_folder_with_a_tilde_or_a_space_at_its_edge_is_read_back(init, tmp_path, folder):
    assert Path(init(folder).data.path).samefile(tmp_path / folder)


def test_the_address_of_a_models_page_is_taken_as_in_a_sweep_file(init, monkeypatch):
    hub = {"someone/toybox": read_model(str(BUNDLED / "models" / "toybox"))}
    monkeypatch.setattr("search.planning.starter_file.read_model", lambda name, base: hub[name])
    assert init(model="https://huggingface.co/someone/toybox/").header.model == "someone/toybox"


def test_captions_that_share_no_subject_give_the_first_ones(cli, tmp_path):
    for number, photo in enumerate(sorted(tiny.pictures(tmp_path / "pets").glob("*.png"))):
        photo.with_suffix(".txt").write_text(f"a photo of a {'cat' if number else 'dog'}")
    cli("init", "builtin:toybox", "pets")
    assert read_sweep_file(tmp_path / "pets.yaml").samples.prompts[0] == "a photo of a dog on a beach"
