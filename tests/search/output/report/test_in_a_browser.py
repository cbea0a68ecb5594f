"""The report and the comparison, as Chromium lays them out."""

import shutil

import pytest
from PIL import Image

from search.output.report.page import write_report
from search.verdict.decision import decide
from tests.support import tiny
from tests.support.browser import CHROMIUM, chromium
from tests.support.rankings import by_change, write_checkpoints, write_lora
from tests.support.records import record, results
from tests.support.sweeps import sweep_here

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the path"),
    pytest.mark.usefixtures("no_charts"),
]

LAPTOP, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 780}
HIDDEN_WIDTH = (
    "[document.documentElement, ...document.querySelectorAll('.scroll')].map(e => e.scrollWidth - e.clientWidth)"
)


@pytest.fixture
def page():
    with chromium() as browser:
        yield browser.new_page(viewport=LAPTOP)


def test_the_recipe_the_file_and_the_vote_are_on_the_first_screen_and_a_large_picture_has_a_caption(
    sweep_file, cli, page
):
    samples = {"prompts": ["a toy on sand", "a toy in snow"], "count": 2, "steps": 1}
    search = {"trials": 3, "scheduler": "none", "objective": "loss"}
    space = {"weight_decay": [0.011, 0.012]}
    sweep = sweep_here(sweep_file("sd", space=space, search=search, samples=samples, data={"validation": 3}))
    winner = decide(sweep).winner.first
    for path in sweep.samples(winner):
        Image.new("RGB", (1024, 1024)).save(path)
    cli("report", "sweep")
    page.goto((sweep.folder / "report.html").as_uri())
    for section, text in (
        ("recipe", "weight_decay"),
        ("file", "pytorch_lora_weights"),
        ("next", "diffsweep pick sweep"),
    ):
        box = page.locator(f"#{section}").bounding_box()
        assert text in page.inner_text(f"#{section}") and box["y"] + box["height"] < LAPTOP["height"]

    page.set_viewport_size({"width": 1280, "height": 1100})
    picture, caption = (
        page.locator(f'img[alt^="Trial {winner.trial}"]').nth(1),
        page.locator("figcaption:visible", has_text="snow"),
    )
    assert picture.bounding_box()["width"] < 200 and not caption.count()
    picture.click()
    assert picture.bounding_box()["height"] >= 1024 and caption.inner_text().startswith(f"Trial {winner.trial}, winner")
    page.keyboard.press("Escape")
    assert picture.bounding_box()["width"] < 200 and not caption.count()


def test_a_leaderboard_of_many_keys_fits_a_laptop(tmp_path, page):
    recipe = {"lora_targets": "attention+ff", "background": "tinted", "beta1": 0.85, "beta2": 0.999, "lora_rank": 64}
    recipe |= {"learning_rate": 0.000533, "batch_size": 8, "prior_loss_weight": 0.25, "train_text_encoder": True}
    sweep = results(tmp_path, [record(0, [0.9] * 4, beta2=0.99), record(1, [0.5] * 4, **recipe)])
    page.goto(write_report(sweep, decide(sweep), running=False).as_uri())
    assert page.locator(".board th").count() >= 16 and not any(page.evaluate(HIDDEN_WIDTH))


def test_a_long_files_name_wraps_and_a_comparison_with_a_sweep_fits_a_phone(
    sweep_file, cli, tmp_path, monkeypatch, page
):
    long_name = "my_dog_sdxl_rank32_adamw8bit_cosine_" * 5 + "000400.safetensors"
    write_lora(write_checkpoints(tmp_path / "out", 2) / long_name, 5)
    file = by_change(sweep_file, tmp_path, monkeypatch)
    cli("rank", file, "out", "--set", "samples.prompts=[a toy on sand, a toy in snow]")
    page.goto((tmp_path / "results/sweep/report.html").as_uri())
    assert page.inner_text(".verdict > p").startswith(f"{long_name} wins, at strength ")
    assert not any(page.evaluate(HIDDEN_WIDTH))

    cli(
        "train",
        file,
        "--set",
        "name=trained",
        "--set",
        "samples.prompts=[a toy, a red toy]",
        "--set",
        "train.beta1=0.5",
    )
    cli("compare", "sweep", "trained")
    page.set_viewport_size(PHONE)
    page.goto((tmp_path / "results/sweep/compare.html").as_uri())
    rows = {
        row.locator("th").inner_text(): row.locator("td").all_inner_texts() for row in page.locator("tbody tr").all()
    }
    assert rows["samples.prompts"] == ["a toy on sand\na toy in snow", "a toy\na red toy"]
    assert not {"search.max_images", "search.trials", "beta1"} & rows.keys() and not any(page.evaluate(HIDDEN_WIDTH))


def test_an_edits_sources_stand_over_its_samples(sweep_file, tmp_path, page):
    samples = {"count": 4, "steps": 1, "likeness_model": str(tiny.dino(tmp_path / "dino"))}
    sweep = sweep_here(sweep_file("edit", search={"objective": "pictures"}, samples=samples, data={"validation": 2}))
    page.goto(shutil.copy(sweep.folder / "report.html", tmp_path / "alone.html").as_uri())
    sources, samples = (page.locator(f'#samples img[alt^="{label}"]').all() for label in ("Drawn from", "Trial 0"))
    assert [each.bounding_box()["x"] for each in sources] == [each.bounding_box()["x"] for each in samples] != []
    assert sources[0].get_attribute("src") != sources[1].get_attribute("src")
