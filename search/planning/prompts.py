"""Reading a sample's prompt for two things alone: which subjects it names, and whether it asks for anything more.

What it asks for is never read from its words. The base model's pictures of it show that.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from trainable.data.words import as_written, invented_words, words_of
from trainable.messages import PromptRequest

# These say what kind of thing a subject is, and are never its name.
_KINDS = frozenset("man woman person boy girl child character dog cat toy object style portrait".split())


def requests_of(
    prompts: Iterable[str], captions: Mapping[str, Sequence[str]], trigger: str | None = None
) -> tuple[PromptRequest, ...]:
    """What each different prompt asks for. `captions` are those of each subject's photos.

    If no prompt has any subject's name, each is taken to mean them all.
    """
    different = list(dict.fromkeys(prompts))
    has_captions = any(any(its_captions) for its_captions in captions.values())
    if not has_captions:
        captions = dict.fromkeys(captions, (_guessed_caption(different),))
    words = {subject: _shared(its_captions, words_of, share=0.8) for subject, its_captions in captions.items()}
    names = {subject: _name_in(its_captions, trigger) for subject, its_captions in captions.items()}
    named = {prompt: _subjects_named(prompt, words, names) for prompt in different}
    if not any(named.values()):
        named = dict.fromkeys(different, tuple(captions))
    in_the_photos = set().union(*words.values(), *names.values())
    requests = []
    for prompt, subjects in named.items():
        asks_for_nothing_more = in_the_photos.issuperset(words_of(prompt))
        requests.append(PromptRequest(prompt, subjects, is_bare=bool(subjects) and asks_for_nothing_more))
    return tuple(requests)


def _subjects_named(prompt: str, words: Mapping[str, set[str]], names: Mapping[str, set[str]]) -> tuple[str, ...]:
    """The subjects that a prompt names, given each one's usual words and its name.

    A subject with no name can't be left out, so every prompt names it.
    """
    in_the_prompt = set(words_of(prompt))
    found = {
        subject: in_the_prompt & (words[subject] | name)
        for subject, name in names.items()
        if name & in_the_prompt or not name
    }

    def fits_better(one: str, other: str) -> bool:
        if found[one] == found[other]:  # "sks dog at night" has all of "sks dog", but not of "sks dog, close-up"
            return found[one] >= words[one] and not found[other] >= words[other]
        return found[one] > found[other]  # it has more of "sks dog" than of "sks cat"

    return tuple(subject for subject in found if not any(fits_better(other, subject) for other in found))


def _name_in(captions: Sequence[str], trigger: str | None) -> set[str]:
    """The words of a subject's captions that call it up, any one of them: "sks", and not the "dog" after it.

    In doubt it gives all that they share: a prompt that is wrongly thought to lack the name is judged upside down.
    """
    if trigger and _shared(captions, words_of).intersection(words_of(trigger)):
        captions = [trigger]
    for find in (invented_words, _first_tag, _proper_names, _word_before_a_kind):
        name = _shared(captions, find) - _KINDS
        if name:
            return name
    return _shared(captions, words_of)


def _first_tag(caption: str) -> list[str]:
    """A list of tags starts with its trigger word: "bramble", of "bramble, terrier, outdoors"."""
    tags = [words for words in map(words_of, caption.split(",")) if words and not words[0][0].isdigit()]
    return tags[0] if len(tags) > 1 and len(tags[0]) == 1 else []


def _proper_names(caption: str) -> list[str]:
    """The words with a capital, but for one that only has it for coming first."""
    words = [word for word in as_written(caption) if word.istitle()]
    is_only_first = len(words) == 1 and caption.startswith(words[0])
    return [] if is_only_first else [word.casefold() for word in words]


def _word_before_a_kind(caption: str) -> list[str]:
    """DreamBooth's prompts have a name and a kind, and no more: "bramble", of "a photo of bramble terrier"."""
    words = words_of(caption)
    return words[:1] if len(words) == 2 and " ".join(words) in caption.casefold() else []


def _guessed_caption(prompts: Sequence[str]) -> str:
    """Guesses a caption for photos with none: an invented word that most prompts have, and the word after it."""
    triggers = _shared(prompts, invented_words)
    if not triggers:
        return ""
    trigger = min(triggers)
    words = next(as_written(prompt) for prompt in prompts if trigger in words_of(prompt))
    start = [word.casefold() for word in words].index(trigger)
    return " ".join(words[start : start + 2])


def _shared(texts: Sequence[str], find: Callable[[str], Iterable[str]], share: float = 0.5) -> set[str]:
    """The words that are found in this share of the texts, at least."""
    counts = Counter(word for text in texts for word in set(find(text)))
    return {word for word, count in counts.items() if count >= share * len(texts)}
