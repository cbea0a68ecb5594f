"""The judge's look at the photos, on drawn ones whose troubles are known."""

import re
from random import Random

import pytest
from PIL import Image

import search
from benchmarks.hard.jobs import Job
from benchmarks.worlds import Toybox
from search.output.report.photo_sheet import without_the_photos
from tests.support.sweeps import sweep_here

pytestmark = pytest.mark.usefixtures("no_charts")

MESSY = Job(Toybox(), "messy", 1)  # whose photo 09 shows a stranger, 10 is blurred, and 11 repeats 00


def doubts_on(page):
    captions = re.findall(r"<figcaption>([^<]+)(.*?)</figcaption>", page)
    return {name: re.findall("<b>(.*?)</b>", doubts) for name, doubts in captions}


def assert_it_shows_the_messy_set(page):
    expected = {"09.png": ["may show something else"], "10.png": ["blurred"], "11.png": ["the same as 00.png"]}
    assert doubts_on(page) == {f"{number:02}.png": [] for number in range(12)} | expected
    assert page.partition('class="sheet"')[2].count("<img") == 2 * 12


def test_check_names_the_stray_and_the_one_place_and_its_advice_mends_both(cli, tmp_path):
    path, photos = MESSY.write(tmp_path), tmp_path / MESSY.name
    before = sorted(photos.iterdir())
    output = cli("check", path, "--photos")
    assert "09.png may not show your subject" in output and "of 12 photos show one place" in output
    assert_it_shows_the_messy_set((tmp_path / "results" / MESSY.name / "photos.html").read_text())
    assert sorted(photos.iterdir()) == before

    for name in ("09", "10", "11"):
        (photos / f"{name}.png").unlink()
    for number in range(7):
        (photos / f"{number:02}.txt").write_text(re.search("as in '(.*)'", output)[1])
    output = cli("check", path, "--photos")
    assert "Warning" not in output and "No mistakes found" in output


def test_a_stray_is_found_wherever_it_lies_in_a_set_that_takes_several_groups(cli, tmp_path):
    path, look, random = MESSY.write(tmp_path), MESSY.looks[0], Random(0)
    for number, place in enumerate(MESSY.places * 7):
        MESSY.world.photograph(look, look.kind, place, random).save(tmp_path / MESSY.name / f"more-{number}.png")
    cli("check", path, "--photos")
    doubts = doubts_on((tmp_path / "results" / MESSY.name / "photos.html").read_text())
    assert len(doubts) == 54 and [name for name, its in doubts.items() if "may show something else" in its] == [
        "09.png"
    ]


@pytest.mark.parametrize("trouble", ["pair", "style"])
def test_neither_a_second_subject_nor_a_style_has_strays(cli, tmp_path, trouble):
    assert "may not show" not in cli("check", Job(Toybox(), trouble, 1).write(tmp_path), "--photos")


def test_a_stray_is_no_part_of_the_yardstick(tmp_path):
    MESSY.write_photos(tmp_path)
    clean, stray = [Image.open(tmp_path / f"{number:02}.png") for number in range(9)], Image.open(tmp_path / "09.png")
    with_it, without_it = (search.judge([stray, clean[0]], photos) for photos in ([*clean, stray], clean))
    assert list(with_it.likeness) == pytest.approx(list(without_it.likeness), abs=0.003)
    assert with_it.attrs["likeness_of_photos"] == pytest.approx(without_it.attrs["likeness_of_photos"], abs=0.003)


def test_a_run_says_so_before_it_trains_and_its_report_shows_every_photo(tmp_path, capsys):
    results = sweep_here(MESSY.write(tmp_path), "search.trials=1", "search.max_images=16", "samples.count=4")
    before_training = capsys.readouterr().out.partition("trial 0 completed")[0]
    assert "09.png may not show your subject" in before_training and "10.png may be blurred" in before_training
    assert results.manifest.training_images == 12
    report = (results.folder / "report.html").read_text()
    assert_it_shows_the_messy_set(report)
    shared = without_the_photos(report)
    assert not doubts_on(shared) and "Training photo" not in shared and "Base model" in shared
