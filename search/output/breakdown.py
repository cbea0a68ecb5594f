"""Where an adapter does well and where it fails: its quality for each prompt and each subject, and its faults."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, dropwhile, takewhile
from statistics import fmean
from typing import NamedTuple

from search.output.advice import Finding, anew, going_on
from search.store.records import Record
from search.store.results import Results
from trainable.data.words import SMALL_WORDS
from trainable.messages import Fault, Judgement, PictureResult, pictures_by_subject
from trainable.phrases import excerpt, first_few

_MOST_LISTED = 8
_OFTEN = 0.5  # the share of a prompt's pictures with a fault, from which advice is given


class _FaultWords(NamedTuple):
    """How a fault is told to the user."""

    description: str
    remedy: str
    needs_training: bool = True  # on other data, which a sweep that has started refuses
    is_learned_too_little: bool = False  # so that training may go on from the winner; any other fault would stay


_FAULTS: dict[Fault, _FaultWords] = {
    "unlike": _FaultWords("it wasn't like your photos", "Add photos.", is_learned_too_little=True),
    "colours": _FaultWords("the colours were wrong", "Add photos.", is_learned_too_little=True),
    "no_face": _FaultWords(
        "no face could be found", "Ask for a closer view, such as a portrait.", needs_training=False
    ),
    "other_subject": _FaultWords("it drew the wrong subject", "Train each subject by itself."),
    "intruder": _FaultWords(
        "it drew your subject unasked", "Set data.class_prompt, to train on others of its kind too."
    ),
    "photos_setting": _FaultWords(
        "it drew your photos' setting", "Add photos in other settings, and caption the settings."
    ),
    "missed_prompt": _FaultWords(
        "it missed what was asked for", "Add photos in other settings, and caption the settings."
    ),
    "copy": _FaultWords("it copied one of your photos", "Add photos that differ more from each other."),
    "frozen": _FaultWords("it hardly moved", "Add clips with more motion.", is_learned_too_little=True),
    "motion": _FaultWords("it didn't move as your clips do", "Add clips of that motion.", is_learned_too_little=True),
}


@dataclass(frozen=True)
class Group:
    """One adapter's pictures of one prompt, or of one subject."""

    name: str
    pictures: list[PictureResult]

    @property
    def quality(self) -> float:
        """The mean chance that a person would accept one."""
        return fmean(picture.chance for picture in self.pictures)

    @property
    def commonest_fault(self) -> tuple[Fault, int] | None:
        """The fault that most of them have, if any has one, and how many have it."""
        counts = Counter(picture.fault for picture in self.pictures if picture.fault)
        return counts.most_common(1)[0] if counts else None

    @property
    def fault_in_words(self) -> str:
        """Such as "it drew your photos' setting in 6 of 6", or nothing."""
        if not self.commonest_fault:
            return ""
        fault, count = self.commonest_fault
        return f"{_FAULTS[fault].description} in {count} of {len(self.pictures)}"


def by_prompt(prompts: Sequence[str], judgement: Judgement) -> list[Group]:
    """A group for each different prompt of a final round. `prompts` are those of one heat."""
    pictures: dict[str, list[PictureResult]] = {}
    for prompt, picture in zip(cycle(prompts), judgement.pictures):
        pictures.setdefault(prompt, []).append(picture)
    return [Group(name, its) for name, its in zip(_short_prompts(pictures), pictures.values(), strict=True)]


def by_subject(judgement: Judgement) -> list[Group]:
    """A group for each subject that some prompt names alone, if there are several."""
    pictures = pictures_by_subject(judgement.pictures)
    return [Group(_short_subject(subject), its) for subject, its in pictures.items()] if len(pictures) > 1 else []


def where_it_fails(results: Results, winner: Record) -> Iterator[Finding]:
    """The winner's final quality for each subject and each prompt."""
    if not (winner.final and winner.final.pictures and results.objective.by_our_judge):
        return
    if subjects := by_subject(winner.final):
        yield Finding(f"Its quality for each subject: {_qualities(subjects)}.")
        yield from _mix_ups(subjects)
    if len(prompts := by_prompt(results.manifest.sample_prompts, winner.final)) > 1:
        yield Finding(f"Its quality for each prompt: {_qualities(prompts)}.")


def weakest_prompt(results: Results, winner: Record) -> Finding | None:
    """What went wrong in the winner's worst prompt, if anything did, with a remedy if it often did."""
    if not (winner.final and winner.final.pictures and results.objective.by_our_judge):
        return None
    prompts = by_prompt(results.manifest.sample_prompts, winner.final)
    worst = min(prompts, key=lambda group: group.quality)
    if worst.commonest_fault is None:
        return None
    fault, count = worst.commonest_fault
    opening = f"Its weakest prompt is {worst.name!r}" if len(prompts) > 1 else "Its commonest fault"
    remedy = _remedy_for(results, fault) if count >= _OFTEN * len(worst.pictures) else ""
    return Finding(f"{opening}: {worst.fault_in_words}.", remedy)


def _remedy_for(results: Results, fault: Fault) -> str:
    words = _FAULTS[fault]
    if not words.needs_training:
        return words.remedy
    if results.manifest.ranks_files:
        return f"{words.remedy} Then train it again."
    if words.is_learned_too_little:
        return f"{words.remedy} {going_on(results)}"
    return f"{words.remedy} Then {anew(results, {})}"


def _qualities(groups: Sequence[Group]) -> str:
    worst_first = sorted(groups, key=lambda group: group.quality)
    return first_few([f"{group.name!r} {group.quality:z.2f}" for group in worst_first], _MOST_LISTED)


def _mix_ups(subjects: Sequence[Group]) -> Iterator[Finding]:
    for group in subjects:
        others = Counter(picture.mistaken_for for picture in group.pictures if picture.mistaken_for is not None)
        for other, count in others.most_common(1):
            yield Finding(f"{group.name!r} comes out as {_short_subject(other)!r} in {count} of {len(group.pictures)}.")


def _short_prompts(prompts: Iterable[str]) -> list[str]:
    """Each prompt without the opening that all share: "on a beach", of "a photo of sks dog on a beach"."""
    words = [prompt.split() for prompt in prompts]
    same = takewhile(lambda at_one_place: len(set(at_one_place)) == 1, zip(*words, strict=False))
    shared = [word for word, *_ in same] if len(words) > 1 else []
    while shared and shared[-1].casefold() in SMALL_WORDS:  # which belong to what follows
        shared.pop()
    return [excerpt(" ".join(its[len(shared) :] or its)) for its in words]


def _short_subject(subject: str) -> str:
    """A subject's prompt without its opening: "sks cat", of "a photo of sks cat"."""
    return excerpt(" ".join(dropwhile(lambda word: word.casefold() in SMALL_WORDS, subject.split())) or subject)
