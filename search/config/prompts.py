"""Reading a sample's prompt for two things alone: which subjects it names, and whether it asks for anything more.

What it asks for is never read from its words. The base model's pictures of it show that.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from trainable.messages import PromptRequest

SMALL_WORDS = frozenset(
    """
    a an the of and is my above across against among at behind beneath beside by during in inside near on outside
    over through under underneath wearing with photo picture image
    """.split()
)
# These ask for a good picture, and not for anything in it.
_PRAISE = frozenset(
    """
    photograph photography raw realistic photorealistic masterpiece best high highest highly quality res highres
    absurdres resolution ultra very extremely detailed detail details sharp focus professional beautiful amazing
    hd uhd hdr 4k 8k dslr solo 1girl 1boy score_9 score_8_up score_7_up
    """.split()
)
_KINDS = frozenset("man woman person boy girl child character dog cat toy object style".split())
_MOST_CAPTIONS = 0.8  # the share of a subject's captions that a word must be in, to be part of its name
# Chinese, Japanese and Korean need no space beside a trigger word, so each of their characters is a word.
_SPACELESS = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_SPACELESS}]|[^\W{_SPACELESS}]+")
_WEIGHT = re.compile(r":\s*-?[\d.]+\s*(?=[)\]>])")  # as in (word:1.2)
_INVENTED = re.compile(r"[b-df-hj-np-tv-xz]+|[a-z]*[\d_]\w*|[a-z]*[b-df-hj-np-tv-z]{2}[xzq]")  # sks, p3r5on, ohwx


def requests_of(
    prompts: Iterable[str], captions: Mapping[str, Sequence[str]], trigger: str | None = None
) -> tuple[PromptRequest, ...]:
    """What each different prompt asks for. `captions` are those of each subject's photos.

    If no prompt has any subject's name, each is taken to mean them all.
    """
    different = list(dict.fromkeys(prompts))
    if not any(caption for of_a_subject in captions.values() for caption in of_a_subject):
        captions = dict.fromkeys(captions, (_guessed_caption(different),))
    words = {subject: _shared_words(of_a_subject, _MOST_CAPTIONS) for subject, of_a_subject in captions.items()}
    names = {subject: _name_in(words[subject], trigger) for subject in captions}
    named = {prompt: _subjects_named(prompt, words, names) for prompt in different}
    if not any(named.values()):
        named = dict.fromkeys(different, tuple(captions))
    in_the_photos = {word for of_a_subject in words.values() for word in of_a_subject}
    return tuple(
        PromptRequest(prompt, named[prompt], is_bare=bool(named[prompt]) and in_the_photos.issuperset(_words(prompt)))
        for prompt in different
    )


def _subjects_named(prompt: str, words: Mapping[str, list[str]], names: Mapping[str, set[str]]) -> tuple[str, ...]:
    """A subject whose captions share no word can't be left out, so every prompt names it."""
    in_the_prompt = set(_words(prompt))
    found = {
        subject: in_the_prompt.intersection(words[subject])
        for subject, name in names.items()
        if name & in_the_prompt or not name
    }

    def fits_better(one: str, other: str) -> bool:
        """Whether a prompt means "sks dog" rather than "sks cat", or than "sks dog, close-up"."""
        if found[one] == found[other]:
            return found[one].issuperset(words[one]) and not found[other].issuperset(words[other])
        return found[one] > found[other]

    return tuple(subject for subject in found if not any(fits_better(other, subject) for other in found))


def _name_in(words: list[str], trigger: str | None) -> set[str]:
    """The words of a subject's captions that call it up, any one of them: "sks", and not the "dog" after it."""
    if in_the_trigger := [word for word in _words(trigger or "") if word in words]:
        words = in_the_trigger
    for number, word in enumerate(words):
        if _is_invented(word):
            words = words[: number + 1]
            break
    return (set(words) - _KINDS) or set(words)


def _guessed_caption(prompts: Sequence[str]) -> str:
    """For photos without captions: an invented word that most prompts have, with the word after it."""
    for trigger in filter(_is_invented, _shared_words(prompts, share=0.5)):
        words = next(words for words in map(_words, prompts) if trigger in words)
        return " ".join(words[words.index(trigger) :][:2])
    return ""


def _is_invented(word: str) -> bool:
    return bool(_INVENTED.fullmatch(word)) and not word.isdigit()


def _shared_words(texts: Sequence[str], share: float) -> list[str]:
    """The words that so many of the texts have, in the order in which they first come."""
    counts = Counter(word for text in texts for word in dict.fromkeys(_words(text)))
    return [word for word, count in counts.items() if count >= share * len(texts)]


def _words(text: str) -> list[str]:
    words = _WORD.findall(_WEIGHT.sub("", text).casefold())
    return [word for word in words if word not in SMALL_WORDS and word not in _PRAISE]
