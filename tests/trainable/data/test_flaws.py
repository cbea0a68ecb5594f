"""What is found wrong with photos before any model is loaded."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from tests.support.plans import plan_of


def photo(seed, size=(256, 256), subject_at=0.5):
    """A sharp, many-coloured subject on a plain ground."""
    random, picture = np.random.default_rng(seed), Image.new("RGB", size, (150, 160, 150))
    side = min(size) // 2
    subject = Image.fromarray(random.integers(0, 256, (6, 6, 3), dtype=np.uint8))
    corner = round(subject_at * size[0] - side / 2), (size[1] - side) // 2
    picture.paste(subject.resize((side, side), Image.Resampling.NEAREST), corner)
    return picture


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(5):
        photo(number).save(tmp_path / "photos" / f"{number}.png")
    return tmp_path / "photos"


@pytest.fixture
def doubts(tiny_sweep, folder):
    def of_the_folder(**data):
        plan = plan_of(tiny_sweep("sd", data={"path": str(folder), "resolution": 256, "validation": 0} | data))
        assert len(plan.dataset.training) == len(list(folder.rglob("*.*")))
        examples = [example for example in plan.dataset.training if example.doubts]
        return {Path(example.path).name: [doubt.text for doubt in example.doubts] for example in examples}

    return of_the_folder


def test_a_sharp_subject_is_not_blurred_for_its_soft_background(doubts, folder):
    soft = photo(7).resize((512, 512)).crop((128, 128, 384, 384)).filter(ImageFilter.GaussianBlur(8))
    soft.paste(photo(8).crop((96, 96, 160, 160)), (96, 96))
    soft.save(folder / "portrait.png")
    assert doubts() == {}


def test_a_photo_that_is_out_of_focus_or_shaken_is_blurred(doubts, folder):
    photo(7).filter(ImageFilter.GaussianBlur(2.5)).save(folder / "focus.png")
    photo(8).filter(ImageFilter.BoxBlur((5, 0))).save(folder / "shake.png")
    assert doubts() == {"focus.png": ["blurred"], "shake.png": ["blurred"]}
    assert doubts(resolution=32) == {}  # at which no blur is left


def test_of_copies_in_any_size_format_or_exposure_the_lesser_are_named(doubts, folder):
    shutil.copy(folder / "0.png", folder / "0 (1).png")
    ImageEnhance.Brightness(photo(1).resize((200, 200))).enhance(0.9).save(folder / "a.jpg", quality=70)
    photo(2).resize((400, 400), Image.Resampling.NEAREST).save(folder / "large.webp")
    assert doubts() == {
        "0 (1).png": ["the same as 0.png"],
        "a.jpg": ["the same as 1.png"],
        "2.png": ["the same as large.webp"],
    }


def test_another_pose_on_the_same_ground_is_no_duplicate(doubts, folder):
    posed = photo(0)
    ImageDraw.Draw(posed).rectangle((190, 40, 230, 110), "black")
    posed.save(folder / "posed.png")
    assert doubts() == {}


def test_the_advice_for_a_small_or_a_cut_photo_mends_it(doubts, folder):
    photo(7, (100, 100)).save(folder / "thumb.png")
    photo(8, (512, 256), subject_at=0.2).save(folder / "aside.png")
    photo(9, (512, 256)).save(folder / "centred.png")
    assert doubts() == {"thumb.png": ["only 100 × 100"], "aside.png": ["the crop may cut its subject"]}
    assert doubts(resolution=128, aspect_buckets=True) == {}


def test_check_names_each_photo_by_as_much_of_its_path_as_it_needs(cli, tiny_sweep, folder):
    (folder / "more").mkdir()
    shutil.copy(folder / "0.png", folder / "more" / "0.png")
    output = cli("check", tiny_sweep("sd", data={"path": str(folder), "resolution": 256, "validation": 0}))
    assert f"Remove {Path('more/0.png')} (the same as {Path('photos/0.png')})" in output
    assert "No mistakes found" not in output
