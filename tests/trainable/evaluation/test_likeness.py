"""Likeness and copying through `search.judge`, with the released DINOv2, on the photographs that scikit-learn ships.

The subject is the flower of one photograph, or the temple of the other, cut out and set down in different places.
"""

import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from sklearn.datasets import load_sample_image

import search
from trainable.evaluation.features import Encoder
from trainable.evaluation.likeness import PhotoSet

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*faces aren't judged")]

SIDE, SUBJECT = 168, 76
GARDEN, CHINA = (Image.fromarray(load_sample_image(name)) for name in ("flower.jpg", "china.jpg"))
SUBJECTS = {"flower": GARDEN.crop((175, 90, 455, 370)), "temple": CHINA.crop((70, 60, 290, 280))}
PLACES = {"leaves": GARDEN.crop((440, 0, 640, 427)), "lake": CHINA.crop((380, 150, 640, 427))}


def mask_at(corner):
    mask = Image.new("L", (SIDE, SIDE))
    ImageDraw.Draw(mask).ellipse((*corner, corner[0] + SUBJECT - 1, corner[1] + SUBJECT - 1), fill=255)
    return mask


def photo(subject, place, corner=(46, 46), turn=0):
    layer = Image.new("RGB", (SIDE, SIDE))
    layer.paste(SUBJECTS[subject].rotate(turn).resize((SUBJECT, SUBJECT)), corner)
    background = ImageOps.fit(PLACES[place].rotate(turn // 90 * 90, expand=True), (SIDE, SIDE))
    return Image.composite(layer, background, mask_at(corner))


CORNERS = [(18, 18), (74, 20), (20, 72)]
PHOTOS = [photo("flower", "lake", corner, turn=20 * number) for number, corner in enumerate(CORNERS)]


def test_the_subject_in_a_new_place_is_more_alike_than_another_in_the_photos_place():
    table = search.judge([photo("flower", "leaves", turn=100), photo("temple", "lake")], PHOTOS)
    assert list(table.columns) == ["likeness", "copying"] and table.attrs["likeness_of"] == "subject"
    assert table.attrs["likeness_of_photos"] > table.likeness[0] > table.likeness[1] + 0.1
    assert not table.copying.any()


def judged_among_leaves(pictures):
    """Under a prompt for which the base model draws leaves, and no such flower."""
    prompt = "sks flower among leaves"
    base = [ImageOps.fit(PLACES["leaves"], (SIDE, SIDE), centering=(0.5, height)) for height in (0.2, 0.4, 0.7)]
    return search.judge(pictures, PHOTOS, prompt, base_pictures={prompt: base})


def test_the_wrong_colours_lose_the_credit_and_other_light_keeps_it():
    right = photo("flower", "leaves", turn=100)
    blue = Image.composite(Image.merge("RGB", right.split()[::-1]), right, mask_at((46, 46)))
    dim = ImageEnhance.Brightness(right).enhance(0.7)
    table = judged_among_leaves([right, dim, blue])
    assert table.quality[0] > 0.6 and table.quality[1] > 0.8 * table.quality[0]
    assert table.quality[2] < 0.1 and table.fault[2] == "colours"


def test_a_picture_that_keeps_the_photos_setting_is_said_to():
    table = judged_among_leaves([photo("flower", "leaves", turn=70), photo("flower", "lake", turn=70)])
    assert table.prompt_following[0] > 0.9 > 0.1 > table.prompt_following[1] and table.fault[1] == "photos_setting"


def test_the_same_pose_on_another_plain_ground_is_no_copy():
    def on(ground):
        return Image.composite(photo("temple", "lake"), Image.new("RGB", (SIDE, SIDE), ground), mask_at((46, 46)))

    assert list(search.judge([on("navy"), on("green")], [on("navy")]).copying) == [1, 0]


def test_it_finds_a_subject_that_stands_off_centre():
    photo_set = PhotoSet(Encoder("facebook/dinov2-small", torch.device("cpu"), SIDE), PHOTOS, None)
    for weights, corner in zip(photo_set.weights, CORNERS, strict=True):
        inside = torch.tensor(list(mask_at(corner).resize((12, 12), Image.Resampling.BOX).tobytes())) > 0
        assert weights[inside].sum() > 0.8 * weights.sum() and inside.float().mean() < 0.3


def test_masks_say_what_the_subject_is_and_a_folder_brings_its_own(tmp_path):
    for number, (picture, corner) in enumerate(zip(PHOTOS, CORNERS, strict=True)):
        picture.save(tmp_path / f"{number}.png")
        ImageOps.invert(mask_at(corner)).save(tmp_path / f"{number}-masklabel.png")  # so the lake is the subject
    pictures = [photo("flower", "leaves"), photo("temple", "lake")]
    from_the_folder = search.judge(pictures, tmp_path).likeness
    given = search.judge(pictures, PHOTOS, masks=[ImageOps.invert(mask_at(corner)) for corner in CORNERS]).likeness
    assert given[1] > given[0] and list(from_the_folder) == pytest.approx(list(given))


def test_a_transparent_image_is_judged_as_its_file_is(tmp_path):
    cut_out = photo("flower", "leaves")
    cut_out.putalpha(mask_at((46, 46)))
    cut_out.save(tmp_path / "cut-out.png")
    as_an_image, as_a_file = search.judge([cut_out, tmp_path / "cut-out.png"], PHOTOS).likeness
    assert as_an_image == pytest.approx(as_a_file)


def test_a_mask_that_the_crop_leaves_black_is_refused():
    wide, mask = GARDEN.resize((336, 168)), Image.new("L", (336, 168))
    mask.paste(255, (0, 40, 60, 120))
    with pytest.raises(search.InputError, match="this mask is black there"):
        search.judge(PHOTOS[0], wide, "a", base_pictures={"a": PHOTOS}, masks=mask)


def test_a_cropped_or_mirrored_photo_is_a_copy_and_a_new_view_is_not():
    wide = GARDEN.resize((320, 214))
    copies = [
        wide,
        ImageOps.mirror(wide),
        wide.crop((70, 20, 240, 190)),
        ImageOps.mirror(wide.crop((130, 60, 270, 200))),
    ]
    table = search.judge([*copies, photo("flower", "lake", turn=100)], [wide, *PHOTOS])
    assert table.copying[:4].min() > 0.8 and table.copying[4] == 0


def test_photos_of_different_things_are_taken_for_a_style_unless_the_caller_knows_better():
    def in_sepia(picture):
        return ImageOps.colorize(ImageOps.fit(picture, (SIDE, SIDE)).convert("L"), "#2e1503", "#ffe2ab")

    photos = [in_sepia(picture) for picture in (*SUBJECTS.values(), PLACES["lake"])]
    pictures = [in_sepia(PLACES["leaves"]), ImageOps.fit(PLACES["leaves"], (SIDE, SIDE))]
    table = search.judge(pictures, photos)
    assert table.attrs["likeness_of"] == "style" and table.likeness[0] > table.likeness[1]
    assert search.judge(pictures, photos, likeness_of="subject").attrs["likeness_of"] == "subject"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pictures": []}, "There are no pictures"),
        ({"photos": "no-such-photo.png"}, "no-such-photo.png can't be read as an image"),
        ({"photos": [3]}, "should be paths or PIL images, and one is a int"),
        ({"prompts": ["a", "b"]}, "one for each picture: there are 2 for 1"),
        ({"masks": [PHOTOS[0]]}, "a mask for each photo: there are 1 for 3"),
        ({"masks": [Image.new("L", (9, 9))] * 3}, "be white on the subject"),
        ({"likeness_of": "place"}, "likeness_of: .* 'style' or 'face'"),
        ({"base_pictures": {"a": PHOTOS}}, "With base_pictures, give the prompts too"),
        ({"prompts": "a", "base_pictures": PHOTOS}, "base_pictures should be a dict"),
        ({"prompts": "b", "base_pictures": {"a": PHOTOS}}, "base_pictures has none for 'b'"),
        ({"prompts": "a", "prompt_model": "base"}, "base needs base_pictures"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(search.InputError, match=message):
        search.judge(**{"pictures": PHOTOS[0], "photos": PHOTOS} | arguments)
