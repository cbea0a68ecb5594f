"""Likeness, with the released DINOv2, on the two photographs that scikit-learn ships."""

import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

from trainable.data.dataset import Example
from trainable.evaluation.likeness import likeness_and_copying


def views(name, *corners):
    photo = Image.fromarray(load_sample_image(name))
    return [photo.crop((left, top, left + 300, top + 300)).resize((128, 128)) for left, top in corners]


@pytest.mark.slow
@torch.no_grad()
def test_it_tells_the_subject_from_another_and_a_copy_from_a_new_view(tmp_path):
    photos, training = views("flower.jpg", (120, 40), (200, 100), (160, 0)), []
    for number, photo in enumerate(photos):
        photo.save(path := tmp_path / f"{number}.png")
        training.append(Example(str(path), str(number), "", photo.size))

    def measure(samples):
        return likeness_and_copying("facebook/dinov2-small", samples, training, torch.device("cpu"))

    flower, nearest = measure([view.rotate(90) for view in views("flower.jpg", (60, 120), (280, 60))])
    temple, _ = measure(views("china.jpg", (40, 40), (100, 100)))
    assert flower > 0.6 and temple < 0.2
    assert flower < nearest < 0.97 and measure(photos[:1])[1] > 0.999
