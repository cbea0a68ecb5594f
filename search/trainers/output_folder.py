"""Reading another trainer's output folder as checkpoints: each set of samples, with the weights that drew it.

The trainer may be writing, replacing or deleting any file meanwhile. Nothing here writes to its folder.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from PIL.Image import Image

from search.trainers.output_layouts import LAYOUTS, UNNAMED, OutputLayout
from search.trainers.saved_files import SAMPLE_SUFFIXES, moment_in_the_header, open_samples

_CLOCK_SECONDS = 5  # by which a file's own time may differ from the one in its name
_LONGEST_SAVE_SECONDS = 600  # after its samples


class _Sample(NamedTuple):
    """One sample's file, and what its name says. They sort by their time."""

    time: float
    number: int
    unit: str
    prompt: int
    path: Path


@dataclass
class Checkpoint:
    """The samples of one moment in a run, which may not all be there yet. That of the base model has the number 0."""

    unit: str  # step or epoch
    number: int
    by_prompt: dict[int, Path] = field(default_factory=dict)
    weights: Path | None = None  # unless they are yet to be saved, or have been deleted
    # Weights that were written outside these times are another run's of the same name.
    weights_not_before: float = 0.0
    weights_not_after: float = math.inf

    @property
    def samples(self) -> list[Path]:
        """Its samples, in the order of their prompts."""
        return [self.by_prompt[prompt] for prompt in sorted(self.by_prompt)]

    def pictures(self, prompts: int) -> list[Image] | None:
        """Its samples, opened. None unless there is a whole one for each of so many prompts."""
        return open_samples(self.samples) if len(self.by_prompt) == prompts else None


@dataclass(frozen=True)
class Run:
    """One run in a trainer's folder. If several had its name, this is the latest."""

    folder: Path
    name: str
    layout: OutputLayout
    base: Checkpoint | None
    checkpoints: list[Checkpoint]
    has_ended: bool
    replaced: frozenset[str]  # the names of the samples that earlier runs of its name have left
    latest_time: float

    @property
    def title(self) -> str:
        """What a user knows it by."""
        return self.name or self.folder.name


def runs_in(folder: Path) -> list[Run]:
    """The runs that have a sample in this folder, or in one just below it, the latest first."""
    runs = []
    for home in (folder, *sorted(folder.glob("[!.]*/"))):
        for layout in LAYOUTS:
            with suppress(OSError):  # a file went as it was looked at, or the folder is another user's
                runs += [_run_of(home, name, layout, its) for name, its in _samples_in(home, layout).items()]
    return sorted(runs, key=lambda run: -run.latest_time)


def _samples_in(folder: Path, layout: OutputLayout) -> dict[str, list[_Sample]]:
    """Each run's samples by its name, in order of time."""
    by_name = defaultdict(list)
    for path in folder.glob(layout.samples):
        found = layout.sample.fullmatch(_within(folder, path))
        if found and path.suffix.lower() in SAMPLE_SUFFIXES and not path.name.startswith("."):
            parts = found.groupdict()
            unit = "step" if parts["step"] else "epoch"
            sample = _Sample(_seconds(parts["time"]), int(parts[unit]), unit, int(parts["prompt"]), path)
            by_name[parts.get("name") or ""].append(sample)
    return {name: sorted(samples) for name, samples in by_name.items()}


def _within(folder: Path, path: Path) -> str:
    return path.relative_to(folder).with_suffix("").as_posix()


def _seconds(written: str) -> float:
    """A name has milliseconds since 1970, or a date and a time. Their zone is unknown, and only differences count."""
    digits = re.sub(r"\D", "", written)
    with suppress(ValueError):
        if len(digits) == 14:
            return datetime.strptime(digits, "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()
    return int(digits) / 1000


def _run_of(folder: Path, name: str, layout: OutputLayout, samples: list[_Sample]) -> Run:
    has_its_times = _has_its_times(samples)
    sets = _latest_sets(samples, has_its_times)
    base = sets.pop(0) if sets[0].number == 0 else None
    saved = sorted(_weights_in(folder, name, layout), key=lambda each: (not each.is_final, each.path))
    for checkpoint in sets:
        for weights in saved:  # the last that fits is taken
            is_there = weights.numbers.get(checkpoint.unit) == checkpoint.number
            if is_there and checkpoint.weights_not_before <= weights.written <= checkpoint.weights_not_after:
                checkpoint.weights = weights.path
    finals = [weights for weights in saved if weights.is_final]
    if layout.draws_after_its_end:
        is_complete = bool(sets) and len(sets[-1].samples) >= len((base or sets[0]).samples)
        has_ended = is_complete and any(weights.path == sets[-1].weights for weights in finals)
    else:
        last_drawn = samples[-1].path.stat().st_mtime if has_its_times else 0
        has_ended = bool(sets) and any(each.written >= last_drawn or each.path == sets[-1].weights for each in finals)
    own = {path for checkpoint in filter(None, [base, *sets]) for path in checkpoint.samples}
    replaced = frozenset(sample.path.name for sample in samples if sample.path not in own)
    return Run(folder, name, layout, base, sets, has_ended, replaced, samples[-1].time)


def _has_its_times(samples: list[_Sample]) -> bool:
    """Whether the files still have the times at which they were written, which a copy of the folder may have lost."""
    first, last = samples[0], samples[-1]
    by_name, by_file = last.time - first.time, last.path.stat().st_mtime - first.path.stat().st_mtime
    return abs(by_file - by_name) <= max(_CLOCK_SECONDS, by_name / 5)


def _latest_sets(samples: list[_Sample], has_its_times: bool) -> list[Checkpoint]:
    """Where the numbers go back, the run was started again, and the sets past that point are no longer its own."""
    sets: list[Checkpoint] = []
    for before, sample in zip([None, *samples], samples, strict=False):
        is_the_same_moment = before and (before.unit, before.number) == (sample.unit, sample.number)
        if not is_the_same_moment or sample.prompt in sets[-1].by_prompt:
            new = Checkpoint(sample.unit, sample.number)
            earlier = [each for each in sets if _comes_before(each, new)]
            if before and has_its_times:
                _limit_the_times(sets[-1], new, before, sample, was_restarted=earlier != sets)
            sets = [*earlier, new]
        sets[-1].by_prompt[sample.prompt] = sample.path
    if has_its_times:
        sets[-1].weights_not_after = samples[-1].path.stat().st_mtime + _LONGEST_SAVE_SECONDS
    return sets


def _comes_before(one: Checkpoint, other: Checkpoint) -> bool:
    return one.number < other.number and (one.unit == other.unit or one.number == 0)


def _limit_the_times(old: Checkpoint, new: Checkpoint, last: _Sample, first: _Sample, was_restarted: bool) -> None:
    """Weights are saved just before their samples or just after, so never beyond those of a neighbouring set."""
    then, now = last.path.stat().st_mtime, first.path.stat().st_mtime
    old.weights_not_after = now
    # The earlier run saved its last weights after its last samples, so the new run's begin only halfway between.
    new.weights_not_before = (then + now) / 2 if was_restarted else then


class _Weights(NamedTuple):
    """One file of weights, and when it was saved."""

    path: Path
    numbers: dict[str, int]  # by unit
    is_final: bool
    written: float


def _weights_in(folder: Path, name: str, layout: OutputLayout) -> Iterator[_Weights]:
    """A file that is named by its epoch, or by nothing, may have its step in its header."""
    pattern = re.compile(layout.checkpoint.replace("NAME", re.escape(name) or UNNAMED))
    for path in folder.glob(layout.weights):
        if path.name.startswith(".") or not (found := pattern.fullmatch(_within(folder, path))):
            continue
        named = {unit: int(number) for unit, number in found.groupdict().items() if number}
        with suppress(FileNotFoundError):
            in_the_header = {} if "step" in named else moment_in_the_header(path)
            if in_the_header is not None:
                yield _Weights(path, in_the_header | named, is_final=not named, written=path.stat().st_mtime)
