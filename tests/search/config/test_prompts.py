"""The rivals of a sample's prompt, and the subject that it names."""

import pytest

from search.config.prompts import rivals_of, subjects_named

DOG = ["a photo of sks dog"]


@pytest.mark.parametrize(
    ("prompts", "captions", "first_rivals"),
    [
        (
            ["a photo of sks dog on a beach", "a photo of sks dog in the snow"],
            DOG,
            ["a photo of sks dog", "a photo of sks dog in the snow", "a photo of sks dog in a room"],
        ),
        (  # the character alone would tell these two apart
            ["a sks photo of a cat at night", "a sks photo of a robot in a room"],
            ["a sks photo of a fish under the sea", "a sks photo of a bird under the sea"],
            ["a sks photo of a cat", "a sks photo of a cat under the sea", "a sks photo of a cat in a room"],
        ),
        (
            ["a sks cat at night"],
            ["a sks cat in the city", "a sks cat on grass", "a sks cat in the city"],
            ["a sks cat", "a sks cat in the city"],
        ),
        (
            ["a fox on a hill, in sks style", "a hen in a barn, in sks style"],
            ["a dog, in sks style", "two cats, in sks style"],
            ["a fox, in sks style", "a fox in a barn, in sks style"],
        ),
        (
            ["ohwx woman, best quality, beach", "ohwx woman, best quality, library"],
            ["ohwx woman"],
            ["ohwx woman, best quality", "ohwx woman, best quality, library"],
        ),
        (["sks toy in a forest", "sks toy at night"], ["sks toy on the grass"], ["sks toy", "sks toy on the grass"]),
        (["sks dog in a dog house"], ["sks dog"], ["sks dog", "sks dog in a room"]),
        (["sks dog in the snow", "ohwx cat in the snow"], ["sks dog", "ohwx cat"], ["sks dog", "sks dog in a room"]),
        (["an oil painting of sks dog", "a sketch of sks dog"], DOG, [*DOG, "a sketch of sks dog"]),
    ],
)
def test_a_rival_changes_the_setting_and_nothing_else(prompts, captions, first_rivals):
    assert list(rivals_of(prompts, captions)[0][: len(first_rivals)]) == first_rivals


def test_no_rival_is_true_of_the_picture_that_was_asked_for():
    [rivals, *_] = rivals_of([f"{DOG[0]} {setting}" for setting in ("in a forest at night", "at night", "on ice")], DOG)
    assert len(rivals) > 3 and not any("night" in rival or "forest" in rival for rival in rivals)


@pytest.mark.parametrize(("prompt", "caption"), [(DOG[0], DOG[0]), ("", ""), ("sks dog", DOG[0]), (DOG[0], "sks dog")])
def test_a_prompt_that_asks_for_nothing_new_has_no_rival(prompt, caption):
    assert rivals_of([prompt], [caption]) == [()]


@pytest.mark.parametrize(
    ("prompt", "named"),
    [("SKS dog in the snow", [0]), ("a photo of ohwx cat", [1]), ("sks dog and ohwx cat", [0, 1]), ("a photo", [0, 1])],
)
def test_a_prompt_names_its_subjects(prompt, named):
    subjects = ["a photo of sks dog", "a photo of ohwx cat"]
    assert subjects_named(prompt, subjects) == tuple(subjects[number] for number in named)


def test_a_subject_whose_words_are_among_anothers_can_be_named_alone():
    subjects = ["sks dog", "sks dog, closeup"]
    assert [subjects_named(f"{subject} at night", subjects) for subject in subjects] == [("sks dog",), (subjects[1],)]
