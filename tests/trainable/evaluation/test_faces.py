"""Faces, through OpenCV's own detector and recogniser, with stand-in networks. `benchmarks/judge` has real ones."""

import re

import pytest

import search
from tests.support import tiny
from tests.support.plans import plan_of
from tests.support.toy_faces import face_models, portrait

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)  # of the export

PERSON, STRANGER = 0, 1
PHOTOS = [portrait(PERSON, seed=seed) for seed in range(4)]
PROMPT = "a photo of ohwx woman"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {"face_model": face_models(folder / "faces"), "likeness_model": tiny.dino(folder / "dino")}


def judged(models, pictures, photos=PHOTOS, **keys):
    base = {PROMPT: [portrait(stranger, seed=stranger) for stranger in (10, 11, 12)]}
    return search.judge(pictures, {PROMPT: photos}, PROMPT, base_pictures=base, **models | keys)


def test_a_picture_with_a_strangers_face_or_none_is_not_the_person(models):
    table = judged(
        models,
        [portrait(PERSON, seed=20), portrait(STRANGER, PERSON, seed=21), portrait(STRANGER, seed=22), portrait()],
    )
    assert table.attrs["likeness_of"] == "face"
    assert table.quality[:2].min() > 0.9 and table.quality[2] < 0.05 and table.quality[3] <= 0
    assert list(table.fault[2:]) == ["unlike", "no_face"]


def test_a_companion_in_one_photo_is_not_taken_for_the_person(models):
    table = judged(
        models, [portrait(PERSON, seed=20), portrait(STRANGER, seed=21)], [portrait(STRANGER, PERSON, seed=9), *PHOTOS]
    )
    assert table.attrs["likeness_of_photos"] > 0.9 and table.likeness[0] > 0.9 > 0.4 > table.likeness[1]


@pytest.mark.parametrize(
    "photos",
    [
        [portrait(person, seed=person) for person in range(5)],
        [portrait(PERSON), *(portrait(seed=seed) for seed in range(3))],
        [portrait(PERSON, seed=seed, nose=(230, 20, 230)) for seed in range(4)],
    ],
    ids=["different people", "mostly no face", "a face that the detector doubts, as a dog's"],
)
def test_photos_that_dont_show_one_person_are_judged_as_others_are(models, photos):
    assert judged(models, portrait(PERSON), photos).attrs["likeness_of"] != "face"


def test_likeness_of_overrules_what_the_photos_seem_to_show(models):
    assert judged(models, portrait(PERSON), likeness_of="subject").attrs["likeness_of"] == "subject"
    few_faces = [portrait(PERSON), *(portrait(seed=seed) for seed in range(3))]
    assert judged(models, portrait(PERSON, seed=5), few_faces, likeness_of="face").likeness[0] > 0.9
    with pytest.raises(search.InputError, match="no face was found in the photos"):
        judged(models, portrait(PERSON), [portrait()], likeness_of="face")


@pytest.fixture
def portraits_file(sweep_file, tmp_path, models):
    (tmp_path / "portraits").mkdir()
    for number, photo in enumerate(PHOTOS):
        photo.save(tmp_path / "portraits" / f"{number}.png")
    data = {"path": str(tmp_path / "portraits"), "prompt": PROMPT, "resolution": 160}
    samples = {"prompts": [PROMPT], "count": 1, "steps": 1} | {key: str(path) for key, path in models.items()}
    return sweep_file("sd", data=data, samples=samples, search={"max_images": 2, "min_images": 2, "noise_levels": 1})


@pytest.mark.slow
def test_a_run_says_that_it_judges_a_person_and_finds_no_face_in_noise(portraits_file, cli):
    said = cli("train", portraits_file, status=(0, 1))
    assert "Judged as: one person, by their face." in said and "no face could be found" in said


def test_a_stranger_among_the_photos_is_named_whatever_decides(portraits_file, cli, tmp_path):
    portrait(STRANGER, seed=7).save(tmp_path / "portraits" / "stranger.png")
    for objective in ("pictures", "loss"):
        said = cli("check", portraits_file, "--photos", "--set", f"search.objective={objective}")
        assert re.search(r"Warning +stranger.png may not show your subject", said)


def test_a_folder_without_both_models_is_refused_by_check(portraits_file, cli, tmp_path):
    said = cli("check", portraits_file, "--set", f"samples.face_model={tmp_path / 'portraits'}", status=2)
    assert re.search("samples.face_model: .* should be a folder that holds a YuNet detector", said)


def test_a_sweep_goes_on_without_the_default_model_unless_it_asked_for_faces(portraits_file, monkeypatch):
    monkeypatch.setattr("trainable.models.face_files.revision_of", lambda *_: None)
    plan = plan_of(portraits_file, default := "samples.face_model=opencv/face_recognition_sface")
    assert plan.judging.criteria.face_model is None and "faces aren't judged" in " ".join(plan.warnings)
    assert "faces" not in " ".join(plan_of(portraits_file, default, "samples.likeness_of=subject").warnings)
    with pytest.raises(search.InputError, match="can't be fetched just now"):
        plan_of(portraits_file, default, "samples.likeness_of=face")
