"""What is read from a sample's prompt: the subjects that it names, and whether it asks for anything more."""

import pytest

from search.planning.prompts import requests_of

DOG, CAT = "a photo of sks dog", "a photo of ohwx cat"


def named(prompts, *subjects, **options):
    return [request.subjects for request in requests_of(prompts, {each: [each] for each in subjects}, **options)]


@pytest.mark.parametrize(
    "prompt",
    [
        "SKS dog in the snow",
        "sks, reading a book",
        "masterpiece, best quality, (sks dog:1.2), ((beach)), sunset",
        "Ein Foto von sks Hund am Strand",
        "海辺にいるsks犬の写真",
        f"{'The light was low and the tide was out. ' * 25}There stood sks dog.",
    ],
)
def test_a_prompt_names_the_subject_however_it_is_written_and_asks_for_more(prompt):
    request, other = requests_of([prompt, "a dog on a beach"], {DOG: [DOG]})
    assert (request.subjects, request.is_bare) == ((DOG,), False)
    assert (other.subjects, other.is_bare) == ((), False)


@pytest.mark.parametrize("prompt", [DOG, "sks dog", "(sks dog:1.3), high quality, 8k", "RAW photo of a SKS dog."])
def test_a_prompt_with_only_the_captions_words_and_praise_is_bare(prompt):
    assert requests_of([prompt], {DOG: [DOG]})[0].is_bare


def test_each_prompt_names_its_own_subjects():
    prompts = ["sks dog in the snow", CAT, "sks dog and ohwx cat", "a dog and a cat"]
    assert named(prompts, DOG, CAT) == [(DOG,), (CAT,), (DOG, CAT), ()]


def test_subjects_that_share_a_trigger_word_are_told_apart_by_the_rest():
    assert named(["sks cat at night", "sks dog at night"], "sks dog", "sks cat") == [("sks cat",), ("sks dog",)]
    subjects = ["sks dog", "sks dog, closeup"]
    assert named([f"{subject} at night" for subject in subjects], *subjects) == [(each,) for each in subjects]


def test_the_name_is_what_the_captions_share():
    captions = {"": ["Rex asleep on a sofa", "Rex in a park", "a close-up of Rex"]}
    assert [each.subjects for each in requests_of(["Rex on a beach", "a sofa"], captions)] == [("",), ()]


def test_the_trigger_word_is_the_name_where_the_captions_share_more():
    prompts, subject = ["bramble on a beach", "a fluffy terrier"], "bramble, a fluffy terrier"
    assert named(prompts, subject, trigger="bramble") == [(subject,), ()]


def test_where_no_prompt_has_the_name_each_is_taken_to_mean_it():
    assert named(["a castle", "a harbour"], "in sks style") == [("in sks style",)] * 2


def test_photos_without_captions_are_named_by_the_prompts_invented_word():
    requests = requests_of(["sks dog on a beach", "sks dog", "a cat on a beach"], {"": [""]})
    assert [(each.subjects, each.is_bare) for each in requests] == [(("",), False), (("",), True), ((), False)]


@pytest.mark.parametrize(
    ("captions", "with_the_subject", "without_it"),
    [
        (["a photo of TOK backpack"], "TOK on a beach", "a backpack in a park"),
        (["a photo of [V] backpack"], "[V] on a beach", "a backpack in a V shape"),
        (["a photo of <cat-toy>"], "<cat-toy> on a beach", "a cat with a toy"),
        (["a photo of bramble terrier"], "bramble on a beach", "a terrier in a park"),
        (["a photo of Anna Berg smiling"], "Anna's face", "a woman smiling"),
        (["a close-up portrait of sks man"], "sks on a beach", "a portrait of a man"),
        (["a drawing in the style of sks"], "a cat, sks", "a drawing of a dog"),
        (["ein Foto von sks Hund"], "sks am Strand", "ein Foto von einem Hund im Park"),
        (["一张sks狗的照片"], "海边的sks", "一张狗的照片"),
        (["a 3d render of sks robot"], "a photo of sks robot", "a 3d render of a house"),
        (["35mm b&w photo of ohwx man in a t-shirt"], "ohwx man on a beach", "35mm b&w photo of a t-shirt"),
        (["2girls, mychar, long_hair, blue eyes"], "mychar, beach", "2girls, long_hair, blue sky"),
        (["sks dog on grass"] * 7 + ["a dog on grass"] * 3, "sks dog on a beach", "a cat on grass"),
    ],
)
def test_the_trigger_word_is_found_among_the_other_words_of_real_captions(captions, with_the_subject, without_it):
    requests = requests_of([with_the_subject, without_it], {"": captions})
    assert [request.subjects for request in requests] == [("",), ()]


@pytest.mark.parametrize(
    ("caption", "prompts"),
    [
        ("a woman with long hair", ["a woman on a beach", "a woman with short hair"]),
        ("Close-up of a red vase", ["close-up of a vase", "a red vase in snow"]),
        ("", ["Anna on a beach", "Anna's face in snow"]),
        ("", ["Rex on a beach, 35mm", "Rex in snow, 35mm", "Rex in a park"]),
    ],
)
def test_without_a_sure_trigger_word_no_prompt_for_the_subject_is_turned_against_it(caption, prompts):
    assert all(request.subjects for request in requests_of(prompts, {"": [caption]}))
