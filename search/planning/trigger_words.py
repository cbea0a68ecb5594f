"""The words that call an adapter up, for its file's metadata, its report and its model card."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from search.planning.plan import Plan
from trainable.data.example import Example
from trainable.data.words import as_written, invented_words, words_of

_MOST_SUBJECTS = 8  # that share a folder
_FEWEST_PHOTOS = 2  # of each of those


def trigger_words_of(plan: Plan) -> str:
    """What the captions were trained with. Those of several subjects are joined by commas."""
    file = plan.file
    if file.train.placeholder_token:
        return file.train.placeholder_token
    subjects = plan.dataset.by_subject
    if file.data.trigger_word:
        phrases = [file.data.trigger_word, *(subjects if len(subjects) > 1 else [])]
    else:
        phrases = []
        for subject, examples in subjects.items():
            phrases += _phrases_of(subject, examples)
    return ", ".join(dict.fromkeys(filter(None, phrases)))


def _phrases_of(subject: str, examples: Sequence[Example]) -> list[str]:
    """The trigger words of one folder, which may hold several subjects."""
    captions = [example.caption for example in examples]
    if subject in captions:
        return [subject]
    opening = _shared_opening(captions)
    if any(map(invented_words, opening)):
        return opening
    names = _invented_names(captions)
    return [*filter(words_of, opening), *names] if names else opening  # "1girl" before a name calls nothing up


def _shared_opening(captions: Sequence[str]) -> list[str]:
    """The tags that every caption starts with, which by custom are the trigger words."""
    shared = []
    for tags in zip(*(caption.split(",") for caption in captions), strict=False):
        if len(set(tags)) > 1:
            break
        shared.append(tags[0].strip())
    return shared


def _invented_names(captions: Sequence[str]) -> list[str]:
    """The few made-up words of which each caption has one, or none if there are no such words."""
    unnamed = [_invented_as_written(caption) for caption in captions]  # the captions that no name covers yet
    names: list[str] = []
    while unnamed and all(unnamed) and len(names) < _MOST_SUBJECTS:
        [(name, count)] = Counter(chain.from_iterable(unnamed)).most_common(1)
        if count < _FEWEST_PHOTOS:
            break
        names.append(name)
        unnamed = [words for words in unnamed if name not in words]
    return [] if unnamed else sorted(names)


def _invented_as_written(caption: str) -> list[str]:
    """A caption's made-up words, each once and in its own letter case."""
    invented = invented_words(caption)
    return [word for word in dict.fromkeys(as_written(caption)) if word.casefold() in invented]
