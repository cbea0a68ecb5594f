"""Folders as users bring them."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from tests.support import tiny
from tests.support.plans import finish, plan_of
from trainable.config import DataSettings
from trainable.data.dataset import read_dataset
from trainable.data.images import bucket
from trainable.data.order import Order
from trainable.errors import InputError
from trainable.models.source import read_model


@pytest.fixture
def read(model):
    def dataset(folder, family="sd", **settings):
        return read_dataset(
            DataSettings(**{"path": str(folder), "validation": 0} | settings), read_model(str(model(family))), seed=0
        )

    return dataset


def captions(dataset):
    return {Path(example.path).name: example.caption for example in dataset.training}


@pytest.mark.parametrize("given", ["", "10_cat"])
def test_kohya_folders_by_their_parent_or_themselves(read, tmp_path, given):
    tiny.pictures(tmp_path / "10_cat", 2)
    tiny.pictures(tmp_path / "2024_holiday", 1, seed=1).joinpath("0.txt").write_text("a beach")
    dataset = read(tmp_path / given)
    assert "10_cat: 2 images, repeated 10 times" in dataset.notes
    order, beach = Order(dataset.training, 0, 0, False), 0 if given else 1
    assert Counter(order.draw(n).example.caption for n in range(20 + beach)) == +Counter({"cat": 20, "a beach": beach})


def test_caption_files_and_litter(read, tmp_path):
    folder = tiny.pictures(tmp_path / "mes photos d'été", 4)
    Image.open(folder / "3.png").save(folder / "IMG_1.JPG")
    (folder / "3.png").unlink()
    (folder / "0.txt").write_bytes("\ufeffun café,\r\nau lait\r\n".encode())
    (folder / "1.caption").write_text("two")
    (folder / "img_1.TXT").write_text("three")
    for litter in (".DS_Store", "._a.png", "Thumbs.db"):
        (folder / litter).write_bytes(b"\0\1")
    dataset = read(folder, prompt="a toy")
    assert captions(dataset) == {"0.png": "un café, au lait", "1.png": "two", "2.png": "a toy", "IMG_1.JPG": "three"}
    assert "3 with a caption, 1 without, which use 'a toy'" in dataset.notes
    with pytest.raises(InputError, match=r"no caption for 1 image \(2.png\)"):
        read(folder)


METADATA = {
    "metadata.csv": 'file_name,text\n0.png,"a dog, red"\n1.png,\n',
    "Metadata.CSV": "\ufeffMy captions;\r\n\r\nFile Name; Caption\r\n.\\0.PNG;a dog, red\r\n;\r\n1.png\r\n",
    "METADATA.csv": "caption\timage\tsource\na dog, red\t0.png\tflickr\n",
    "metadata.jsonl": '\ufeff{"file_name": "0.png", "Text": "a dog, red"}\r\n\r\n{"file_name": "1.png", "text": ""}',
    "Metadata.jsonl": '[\n {"file_name": "0.png",\n  "text": "a dog, red"}\n]',
}


@pytest.mark.parametrize("name", METADATA)
def test_metadata_as_people_save_it(read, tmp_path, name):
    (tiny.pictures(tmp_path, 2) / name).write_text(METADATA[name], encoding="utf-8", newline="")
    assert captions(read(tmp_path, prompt="a toy")) == {"0.png": "a dog, red", "1.png": "a toy"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("metadata.csv", "picture,text\n0.png,a\n", "no header row with a file_name column"),
        ("metadata.csv", "file_name,words\n0.png,a\n", "has no text"),
        ("metadata.csv", "file_name,text\n0.png,a dog, red\n", "csv:2: has more cells"),
        ("metadata.csv", 'file_name,text\n0.png,"a dog\n1.png,a cat\n', "never closed"),
        ("metadata.csv", "file_name,text\n9.png,a\n", "csv:2: names '9.png'"),
        ("metadata.csv", "file_name,text\n0.png,a\n0.png,b\n", "csv:3: gives 0.png a second"),
        ("metadata.jsonl", '{"file_name": "0.png", "text": "a"}\n[1]\n', "jsonl:2: should be one JSON object"),
        ("metadata.jsonl", '{\n"file_name": "0.png"\n}', "jsonl:1: .*whole on its line.*same goes for 2 more"),
    ],
)
def test_unclear_metadata_names_its_cause(read, tmp_path, name, text, message):
    (tiny.pictures(tmp_path, 2) / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path, prompt="a toy")


def test_every_unreadable_file_is_named_at_once(sweep_file, cli, tmp_path):
    path, folder = sweep_file("sd"), tmp_path / "images"
    (folder / "0.txt").write_bytes("café".encode("cp1252"))
    (folder / "1.txt").write_bytes("dog".encode("utf-16"))
    (folder / "2.png").write_bytes((folder / "2.png").read_bytes()[:300])
    (folder / "phone.heic").write_bytes(b"ftypheic")
    Image.new("1", (13_000, 13_000)).save(folder / "huge.png")
    output = cli("run", path, status=2)
    assert all(name in output for name in ("0.txt", "1.txt", "2.png", "phone.heic", "huge.png")), output
    assert not (tmp_path / "results" / "sweep").exists()


def test_three_images_train_at_batch_four_with_one_held_out(worker, tmp_path):
    tiny.pictures(tmp_path / "images", 3)
    loaded, recipe = worker(train={"batch_size": 4})
    dataset, progress = loaded.warm.setup.dataset, finish(loaded, recipe, tmp_path / "trial")
    assert (len(dataset.training), len(dataset.validation), progress.status) == (2, 1, "completed")
    assert len({tuple(row) for row in progress.base_losses}) == 4  # the one image, under four noises


def test_the_split_follows_content_and_never_leaks(read, tmp_path):
    folder = tiny.pictures(tmp_path / "a", 10)
    moved = tmp_path / "b"
    moved.mkdir()
    for path in folder.iterdir():
        shutil.copy(path, moved / f"{99 - int(path.stem)}.png")
    assert read(folder, "ddpm", validation="20%").fingerprint == read(moved, "ddpm", validation=2).fingerprint
    shutil.copytree(moved, folder / "copies")
    dataset = read(folder, "ddpm", validation=2)
    assert len(dataset.training) == 16 and not {each.content for each in dataset.training} & {
        each.content for each in dataset.validation
    }
    assert len(read(folder, "ddpm", validation=str(tiny.pictures(folder / "val", 3, seed=1))).training) == 20
    assert (everything := read(moved, "ddpm", validation="None")).validation == everything.training[:16]
    with pytest.raises(InputError, match="no image to train on"):
        read(moved, "ddpm", validation=10)


def test_edit_pairs_need_an_edit_model_and_a_partner(read, tmp_path):
    tiny.pictures(tmp_path / "source", 2), tiny.pictures(tmp_path / "Target", 2, seed=1)
    (tmp_path / "source" / "0.txt").write_text("make it red")
    dataset = read(tmp_path, "edit", prompt="edit it")
    assert captions(dataset) == {"0.png": "make it red", "1.png": "edit it"}
    assert all(each.source == each.path.replace("Target", "source") for each in dataset.training)
    with pytest.raises(InputError, match="can't see a source"):
        read(tmp_path, "sd", prompt="edit it")
    (tmp_path / "source" / "1.png").unlink()
    with pytest.raises(InputError, match="no image of the same name in source/"):
        read(tmp_path, "edit", prompt="edit it")


def test_buckets_keep_shapes_and_a_batch_may_mix_them(worker, tmp_path):
    assert [bucket(*size, 1024, 8) for size in ((4000, 3000), (1080, 1920), (900, 901))] == [
        (1152, 896),
        (768, 1344),
        (1024, 1024),
    ]
    tiny.pictures(tmp_path / "images" / "wide", 3, (64, 16)), tiny.pictures(tmp_path / "images" / "tall", 3, (16, 64))
    loaded, recipe = worker("sdxl", data={"aspect_buckets": True, "validation": 0}, train={"batch_size": 4})
    assert {each.size for each in loaded.warm.setup.dataset.training} == {(32, 8), (8, 32)}
    assert finish(loaded, recipe, tmp_path / "trial").best.score < 1


@pytest.mark.parametrize(
    ("name", "text", "warning"),
    [
        ("captions.csv", "file_name,text\n0.png,a dog", "won't be read: captions.csv. A caption is read from"),
        ("captions/0.txt", "a dog", f"won't be read: {Path('captions/0.txt')}"),
        ("0.txt.txt", "a dog", "won't be read: 0.txt.txt"),
        ("metadata.json", "{}", "won't be read: metadata.json"),
        ("clip.mp4", "", "won't be read: clip.mp4"),
        ("metadata.csv", "file_name,text\n", "metadata.csv gives no captions"),
        ("0.txt", "[trigger] on grass", "[trigger] is trained as it is written, in 1 caption"),
        ("0.txt", "a dog\n\na brown dog\n", "joined into one caption: 0.txt"),
        ("README.md", "Photos of my dog", None),
        ("0.txt", "a dog\n", None),
    ],
)
def test_a_file_is_used_harmless_or_named(read, tmp_path, name, text, warning):
    (tiny.pictures(tmp_path, 3) / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    warnings = read(tmp_path, prompt="a toy", validation=1).warnings
    assert [warning in each for each in warnings] == [True] * bool(warning)


def test_masks_and_class_images_are_neither_trained_on_nor_held_out(read, tmp_path):
    subject = tiny.pictures(tmp_path / "images" / "30_cat", 3)
    tiny.pictures(tmp_path / "regularization" / "1_cat", 9, seed=1), (subject / "masks").mkdir()
    for name in ("0-masklabel.png", "1_mask.png", "masks/0.png", "carnival_mask.png"):
        Image.new("L", (48, 48), len(name)).save(subject / name)
    dataset = read(tmp_path, validation=1)
    names = sorted(str(Path(each.path).relative_to(subject)) for each in dataset.training + dataset.validation)
    assert names == ["0.png", "1.png", "2.png", "carnival_mask.png"]
    masks, classes = dataset.warnings
    assert masks.startswith("3 masks") and "data.class_path" in classes
    advised = read(tmp_path, validation=1, class_path=str(tmp_path / "regularization"), class_prompt="a cat")
    assert len(advised.class_examples) == 9 and advised.warnings == [masks]


def test_a_parquet_file_that_was_cut_short_is_named(read, tmp_path):
    (tmp_path / "train-00000-of-00001.parquet").touch()
    with pytest.raises(InputError, match=r"00001\.parquet can't be read as parquet"):
        read(tmp_path)


def test_copies_in_another_format_stay_on_one_side(read, tmp_path):
    for path in list(tiny.pictures(tmp_path, 6).iterdir()):
        Image.open(path).save(path.with_suffix(".webp"), lossless=True)
    dataset = read(tmp_path, "ddpm", validation=3)
    trained, held_out = ({Path(each.path).stem for each in side} for side in (dataset.training, dataset.validation))
    assert len(trained) == len(held_out) == 3 and not trained & held_out


def test_several_folders_each_with_its_prompt_and_repeats(tiny_sweep, tmp_path):
    tiny.pictures(tmp_path / "images" / "5_close", 2, seed=1), tiny.pictures(tmp_path / "far", 1, seed=2)
    folders = [{"path": "images/5_close", "prompt": "close", "repeats": 3}, "far"]
    path = tiny_sweep(
        "sd", data={"path": None, "folders": folders, "validation": 0}, search={"max_images": None, "epochs": 2}
    )
    plan = plan_of(path)
    assert Counter((each.caption, each.repeats) for each in plan.dataset.training) == {
        ("close", 3): 2,
        ("a sks toy", 1): 1,
    }
    assert plan.budget.max_images == 14 and "5_close, repeated 3 times: 0 with a caption" in plan.dataset.notes[-2]
    for wrong, message in (
        ("{path: far, repeat: 2}", "folders.0.repeat: isn't a key of a folder"),
        ("gone", "gone doesn't"),
    ):
        with pytest.raises(InputError, match=message):
            plan_of(path, f"data.folders=[{wrong}]")


def test_a_trigger_word_fills_its_place_or_goes_first(read, tmp_path):
    tiny.pictures(tmp_path, 4)
    for number, text in enumerate(["[trigger] on grass", "a dog", "a sks dog"]):
        (tmp_path / f"{number}.txt").write_text(text)
    dataset = read(tmp_path, trigger_word="sks")
    assert [each for _, each in sorted(captions(dataset).items())] == ["sks on grass", "sks a dog", "a sks dog", "sks"]


def test_a_phones_heic_is_turned_upright(read, tmp_path, monkeypatch):
    upright, exif = Image.open(tiny.pictures(tmp_path / "png", 1, (64, 96)) / "0.png"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    (tmp_path / "heic").mkdir()
    sideways = pillow_heif.from_pillow(upright.transpose(Image.Transpose.ROTATE_90))
    sideways.save(tmp_path / "heic" / "IMG_1.HEIC", quality=95, exif=exif.tobytes())
    [png], [heic] = (read(tmp_path / each, prompt="a", resolution=16).training for each in ("png", "heic"))
    assert heic.picture().original_size == (96, 64)
    assert np.abs(np.array(png.picture().image, int) - np.array(heic.picture().image)).mean() < 3


@pytest.mark.parametrize("name", ["segments/{}.png", "alpha/{}.jpg", "{}_seg.png", "matte-{}.png"])
def test_a_mask_under_any_name_is_known_by_what_it_is(read, tmp_path, name):
    folder, mask = tiny.pictures(tmp_path / "photos", 3), Image.new("L", (48, 48))
    mask.paste(255, (8, 8, 40, 40))
    for number in range(3):
        (folder / name.format(number)).parent.mkdir(exist_ok=True)
        mask.save(folder / name.format(number))
    tiny.pictures(folder / "others", 2, seed=1)  # named alike, and no masks
    mask.save(folder / "logo.png")
    dataset = read(folder, prompt="a toy")
    assert len(dataset.training) == 3 + 2 + 1 and "taken for masks" in dataset.warnings[0]
    (folder / name.format(0)).with_suffix(".txt").write_text("a square")  # as the warning advises
    assert len(read(folder, prompt="a toy").training) == 3 + 2 + 1 + 1


def test_metadata_whose_captions_are_all_empty_is_named(read, tmp_path):
    (tiny.pictures(tmp_path, 2) / "metadata.csv").write_text("file_name,text\n0.png,\n1.png,\n")
    assert "gives no captions" in read(tmp_path, prompt="a toy").warnings[0]


def test_a_folder_that_only_has_the_names_of_a_sweeps_is_data(read, tmp_path):
    tiny.pictures(tmp_path / "dog" / "best", 2), tiny.pictures(tmp_path / "cache", 2, seed=1)
    (tmp_path / "dog" / "sweep.json").write_text("{}"), (tmp_path / "mlflow.db").touch()
    assert len(read(tmp_path, prompt="a toy").training) == 4


@pytest.mark.parametrize(
    ("trigger", "caption", "expected"),
    [
        ("sks", "between two desks", "sks between two desks"),
        ("cat", "a category of cats", "cat a category of cats"),
        ("sks dog", "asks dogs", "sks dog asks dogs"),
        ("sks", "a photo of (sks:1.2), sks's", "a photo of (sks:1.2), sks's"),
        ("sks", "sks_dog, beach", "sks_dog, beach"),
        ("<toy>", "a<toy>s", "a<toy>s"),
        ("sks", "一只sks狗", "一只sks狗"),
    ],
)
def test_a_caption_has_the_trigger_word_only_as_a_word(read, tmp_path, trigger, caption, expected):
    tiny.pictures(tmp_path, 1).joinpath("0.txt").write_text(caption, encoding="utf-8")
    assert captions(read(tmp_path, trigger_word=trigger)) == {"0.png": expected}


@pytest.mark.parametrize("name", ["0_mask.jpg", "0-MASK.png", "masks/0.png"])
@pytest.mark.parametrize(
    ("kind", "is_a_photo"),
    [("colour", True), ("grey among greys", True), ("white on black", False), ("red on black", False), ("soft", False)],
)
def test_an_image_is_a_mask_by_its_name_only_if_it_looks_like_one(read, tmp_path, name, kind, is_a_photo):
    folder = tiny.pictures(tmp_path / "photos", 2, size=(64, 64))
    other, disc = Image.open(folder / "1.png"), Image.radial_gradient("L").resize((64, 64))
    hard, black = disc.point(lambda value: 255 * (value < 100)), Image.new("L", (64, 64))
    images = {
        "colour": other.rotate(90),
        "grey among greys": other.convert("L"),
        "white on black": hard,
        "red on black": Image.merge("RGB", [hard, black, black]),
        "soft": disc,
    }
    if kind == "grey among greys":
        Image.open(folder / "0.png").convert("L").save(folder / "0.png")
    (folder / name).parent.mkdir(exist_ok=True)
    images[kind].save(folder / name, quality=95)
    is_a_soft_mask = name.startswith("masks/") and kind == "grey among greys"
    dataset = read(folder, prompt="bob")
    assert len(dataset.training) == 2 + (is_a_photo and not is_a_soft_mask)
    assert any(str(Path(name)) in warning for warning in dataset.warnings)


@pytest.mark.parametrize("name", ["0_mask.png", "masks/0.png"])
def test_a_cut_out_that_is_named_like_a_mask_is_neither_a_mask_nor_a_photo(read, tmp_path, name):
    folder = tiny.pictures(tmp_path / "photos", 2, size=(64, 64))
    cut_out = Image.open(folder / "0.png")
    cut_out.putalpha(Image.radial_gradient("L").resize((64, 64)).point(lambda value: 255 * (value < 180)))
    (folder / name).parent.mkdir(exist_ok=True)
    cut_out.save(folder / name)
    dataset = read(folder, prompt="bob")
    [warning] = dataset.warnings
    assert len(dataset.training) == 2 and f"are left out: {Path(name)}" in warning
