"""Likeness, with the released DINOv2, on the two photographs that scikit-learn ships."""

import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

from trainable.evaluation.likeness import LikenessEncoder, patch_cosines, whole_cosines


def views(name, *corners):
    photo = Image.fromarray(load_sample_image(name))
    return [photo.crop((left, top, left + 300, top + 300)).resize((128, 128)) for left, top in corners]


@pytest.mark.slow
def test_it_tells_the_subject_from_another_and_a_copy_from_a_new_view():
    encoder = LikenessEncoder("facebook/dinov2-small", torch.device("cpu"), 224)
    photos = encoder.features(views("flower.jpg", (120, 40), (200, 100), (160, 0)))
    flower = encoder.features([view.rotate(90) for view in views("flower.jpg", (60, 120), (280, 60))])
    temple = encoder.features(views("china.jpg", (40, 40), (100, 100)))
    assert whole_cosines(flower, photos).mean() > 0.6 and whole_cosines(temple, photos).mean() < 0.2
    assert patch_cosines(flower, photos).min() > patch_cosines(temple, photos).max() + 0.1
    assert whole_cosines(flower, photos).max() < 0.97 and whole_cosines(photos, photos).diagonal().min() > 0.999
