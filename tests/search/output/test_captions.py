"""Prompts as they are written onto pictures."""

import pytest

from search.output.captions import Lettering
from trainable.phrases import without_what_they_share


def captions(prompts):
    lettering = Lettering(prompts, size=30, width=500)
    found = lettering.captions(prompts, most_lines=2)
    assert all(len(lines) <= 2 and max(map(lettering.font.getlength, lines)) <= 510 for lines in found)
    return [" ".join(lines) for lines in found]


def test_accents_are_letters_of_their_own_and_not_boxes():
    font = Lettering(["café"], 30, 500).font
    assert bytes(font.getmask("é")) != bytes(font.getmask("\U0010fffd")) and captions(["café"]) == ["café"]


def test_a_prompt_that_no_font_can_write_is_given_by_its_number():
    assert captions(["a dog", "a dog \U0010fffd", "a dog"]) == ["a dog", "Prompt 2", "a dog"]


def test_chinese_is_written_or_numbered_and_never_boxed():
    lettering = Lettering(["海滩上的狗"], 30, 500)
    is_a_box = bytes(lettering.font.getmask("狗")) == bytes(lettering.font.getmask("\U0010fffd"))
    assert captions(["海滩上的狗"]) == ["Prompt 1" if is_a_box else "海滩上的狗"]


def test_long_prompts_keep_the_words_in_which_they_differ():
    start, end = (
        "masterpiece, best quality, a very detailed photo of sks dog sitting",
        ", golden hour, 85mm, film grain",
    )
    assert captions([f"{start} on a beach{end}", f"{start} in snow{end}"]) == ["1. …on a beach…", "2. …in snow…"]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["dog-step000400", "dog-step000450"], ["…000400", "…000450"]),
        (["dog-v2", "dog-v2-000400"], ["…2", "…2-000400"]),
        (["一只狗在海滩", "一只狗在雪中"], ["…海滩", "…雪中"]),
        (["alone"], ["alone"]),
    ],
)
def test_what_texts_share_is_left_out_in_whole_words_and_numbers(texts, expected):
    assert without_what_they_share(texts) == expected
