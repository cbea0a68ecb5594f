"""Near-duplicates and the split, on crops of the two photographs that scikit-learn ships (CC BY 2.0)."""

from pathlib import Path

import pytest
from PIL import Image, ImageEnhance
from sklearn.datasets import load_sample_images

from tests.support.plans import plan_of


def bursts(folder, lengths):
    """Each next shot has moved by 1% of its side, is brighter, and is saved as another JPEG."""
    folder.mkdir()
    photos = list(map(Image.fromarray, load_sample_images().images))
    for scene, length in enumerate(lengths):
        left, top = 200 * (scene // 4), 200 * (scene // 2 % 2)
        for shot in range(length):
            crop = photos[scene % 2].crop((left + 2 * shot, top + shot, left + 2 * shot + 200, top + shot + 200))
            ImageEnhance.Brightness(crop).enhance(1 + shot / 20).save(folder / f"{scene}-{shot}.jpg", quality=70 + shot)


def scenes(examples):
    return {Path(each.path).name.partition("-")[0] for each in examples}


@pytest.mark.parametrize("lengths", [[3, 3, 3, 3, 1, 1], [3, 3, 3, 3, 2, 2]])
def test_a_burst_never_lies_on_both_sides(tiny_sweep, tmp_path, lengths):
    bursts(tmp_path / "images", lengths)
    for seed in range(8):
        data = plan_of(tiny_sweep(data={"validation": 2}, search={"seed": seed})).dataset
        assert not scenes(data.training) & scenes(data.validation) and len(scenes(data.validation)) == 2
        says_that_some_are_left_out = any("aren't trained on" in warning for warning in data.warnings)
        assert len(data.training) == 12 and says_that_some_are_left_out == (1 not in lengths)


def test_one_burst_alone_is_trained_on_with_a_warning(tiny_sweep, tmp_path):
    bursts(tmp_path / "images", [3])
    data = plan_of(tiny_sweep()).dataset
    assert len(data.training) == 2 and "nearly the same as a held-out one" in data.warnings[-1]


def test_near_duplicates_are_trained_on_if_the_file_says_so(tiny_sweep, tmp_path):
    bursts(tmp_path / "images", [3, 3, 3])
    kept, parted = (plan_of(tiny_sweep(data={"keep_near_duplicates": keep})).dataset for keep in (True, False))
    assert (len(kept.training), len(parted.training)) == (8, 6)
