"""Reading a sample's prompt: which of its words ask for a setting, and which subject it names.

A picture follows its prompt if that fits it better than its rivals do. A rival asks for the same subject in another
setting, or in none, so only the setting can tell them apart.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

_MAX_RIVALS = 8
_MAX_OTHER_PROMPTS = 3  # whose settings are among them
_PREPOSITIONS = (
    "above|across|against|among|at|behind|beneath|beside|by|during|in|inside|near|on|outside|over|through|under|"
    "underneath|wearing|with"
)
SMALL_WORDS = {*_PREPOSITIONS.split("|"), "a", "an", "and", "of", "the", "photo", "picture", "image"}
_PHRASE_START = re.compile(rf"(?=,)|(?<!,)(?= (?:{_PREPOSITIONS}) )", re.IGNORECASE)
# Photos are often taken in the first few, so those fit a picture that has kept its photos' background.
_STOCK_SETTINGS = (
    " in a room",
    " in a forest",
    " on a street",
    " on a plain background",
    " on a table",
    " on a beach",
    " in the snow",
)


class _Parts(NamedTuple):
    """A prompt, with its setting taken out from between the words that stay."""

    before: str
    setting: str
    after: str

    def with_setting(self, setting: str) -> str:
        return f"{self.before}{setting}{self.after}".strip(", ")


def rivals_of(prompts: Sequence[str], captions: Sequence[str], subjects: Collection[str] = ()) -> list[tuple[str, ...]]:
    """For each prompt, those that must fit its picture less well, the most telling first.

    `subjects` are the prompts of the data's folders.
    """
    different = list(dict.fromkeys(prompts))
    subject_words = _subject_words(captions, different).union(*(_subject_words([name], different) for name in subjects))
    common_phrases = _shared_phrases(different)
    parts = {prompt: _parts(prompt, subject_words, common_phrases) for prompt in different}
    if not any(part.setting for part in parts.values()):  # then they may all ask for the same one
        parts = {prompt: _parts(prompt, subject_words, set()) for prompt in different}
    # An adapter that has learned its photos' setting draws that, whatever it is asked for.
    photos_settings = Counter(_parts(caption, subject_words, set()).setting for caption in captions)
    usual_setting = [setting for setting, _ in photos_settings.most_common(1)]
    usual_caption = [caption for caption, _ in Counter(captions).most_common(1)]

    rivals = {}
    for at, prompt in enumerate(different):
        own, others = parts[prompt], [*different[at + 1 :], *different[:at]][:_MAX_OTHER_PROMPTS]
        if own.setting:
            settings = ["", *usual_setting, *(parts[other].setting for other in others), *_STOCK_SETTINGS]
            # "In the city" is true of a picture that was asked for "in a city at night".
            texts = [own.with_setting(other) for other in settings if not _words(other) & _words(own.setting)]
        elif _words(prompt) - subject_words:  # it asks for something else, such as a painting or a pose
            texts = [
                *usual_caption,
                *others,
                *(caption + other for caption in usual_caption for other in _STOCK_SETTINGS),
            ]
        else:
            texts = []
        rivals[prompt] = tuple(text for text in dict.fromkeys(texts) if text != prompt)[:_MAX_RIVALS]
    return [rivals[prompt] for prompt in prompts]


def subjects_named(prompt: str, subjects: Sequence[str]) -> tuple[str, ...]:
    """The subjects, each known by its folder's prompt, whose words this prompt has most of. With none, all."""
    words = {subject: _words(subject) for subject in subjects}
    shares = {subject: len(words[subject] & _words(prompt)) / max(1, len(words[subject])) for subject in subjects}
    named = [subject for subject in subjects if shares[subject] == max(shares.values())]
    # "sks dog, close-up" names that folder, and not the one of "sks dog" too.
    return tuple(one for one in named if not (shares[one] and any(words[one] < words[other] for other in named)))


def _parts(prompt: str, subject_words: set[str], common_phrases: set[str]) -> _Parts:
    """The setting is each phrase but the opening one that adds no word of the subject's, and isn't in every prompt."""
    before, setting, after = "", "", ""
    for number, phrase in enumerate(_PHRASE_START.split(f" {prompt}")):
        if number > 0 and not (_words(phrase) - _words(before)) & subject_words and phrase not in common_phrases:
            setting += phrase
        elif setting:
            after += phrase
        else:
            before += phrase
    if not _words(before + after):
        return _Parts(prompt, "", "")
    return _Parts(before, setting, after)


def _subject_words(captions: Sequence[str], prompts: Sequence[str]) -> set[str]:
    """The words that all captions open with, or share with all prompts. Any other may be the photos' one setting."""
    openings = [_PHRASE_START.split(caption)[0] for caption in captions]
    return _shared_words(openings) | (_shared_words(captions) & _shared_words(prompts))


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold())) - SMALL_WORDS


def _shared_words(texts: Iterable[str]) -> set[str]:
    each_ones = [_words(text) for text in set(texts)]
    return set.intersection(*each_ones) if each_ones else set()


def _shared_phrases(prompts: Sequence[str]) -> set[str]:
    if len(prompts) < 2:
        return set()
    return set.intersection(*(set(_PHRASE_START.split(f" {prompt}")) for prompt in prompts))
