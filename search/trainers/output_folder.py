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
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from PIL.Image import Image

from search.trainers.output_layouts import LAYOUTS, UNNAMED, OutputLayout
from search.trainers.saved_files import SAMPLE_SUFFIXES, moment_in_the_header, open_samples

_CLOCK_SECONDS = 5  # by which a file's own time may differ from the one in its name
_LONGEST_SAVE_SECONDS = 600  # by which a checkpoint's weights may follow its samples


class _Sample(NamedTuple):
    """One sample's file, and what its name says. They sort by their time."""

    time: float
    number: int
    unit: str
    prompt: int
    path: Path


class _Weights(NamedTuple):
    """One file of weights, and when it was saved."""

    path: Path
    numbers: dict[str, int]  # by unit
    is_final: bool
    written: float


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
        """Opens its samples. Returns None unless there is a whole one for each of so many prompts."""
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
        """The name that a user knows it by."""
        return self.name or self.folder.name


def runs_in(folder: Path) -> list[Run]:
    """Finds the runs that have a sample in this folder, or in one just below it, the latest first."""
    runs = []
    for run_folder in (folder, *sorted(folder.glob("[!.]*/"))):
        for layout in LAYOUTS:
            with suppress(OSError):  # a file went as it was looked at, or the folder is another user's
                samples_by_name = _samples_in(run_folder, layout)
                runs += [_run_of(run_folder, name, layout, samples) for name, samples in samples_by_name.items()]
    return sorted(runs, key=lambda run: -run.latest_time)


def _samples_in(folder: Path, layout: OutputLayout) -> dict[str, list[_Sample]]:
    """Returns each run's samples by its name, in order of time."""
    by_name = defaultdict(list)
    for path in folder.glob(layout.samples):
        found = layout.sample.fullmatch(_name_within(folder, path))
        if found and path.suffix.lower() in SAMPLE_SUFFIXES and not path.name.startswith("."):
            parts = found.groupdict()
            unit = "step" if parts["step"] else "epoch"
            sample = _Sample(_seconds(parts["time"]), int(parts[unit]), unit, int(parts["prompt"]), path)
            by_name[parts.get("name") or ""].append(sample)
    return {name: sorted(samples) for name, samples in by_name.items()}


def _name_within(folder: Path, path: Path) -> str:
    """Returns a path as the patterns of a layout take it: from the folder on, and without its ending."""
    return path.relative_to(folder).with_suffix("").as_posix()


def _seconds(written: str) -> float:
    """Parses the time in a name: a date and a time, or milliseconds since 1970. Only differences between two count."""
    digits = re.sub(r"\D", "", written)
    with suppress(ValueError):
        if len(digits) == 14:
            return datetime.strptime(digits, "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()
    return int(digits) / 1000


def _run_of(folder: Path, name: str, layout: OutputLayout, samples: list[_Sample]) -> Run:
    has_true_times = _has_true_times(samples)
    checkpoints = _latest_checkpoints(samples, has_true_times)
    current_samples = {path for checkpoint in checkpoints for path in checkpoint.samples}
    replaced = frozenset(sample.path.name for sample in samples if sample.path not in current_samples)
    first = checkpoints[0]
    base = checkpoints.pop(0) if first.number == 0 else None

    # The last file that fits is taken, so a numbered one is preferred to the final one.
    saved = sorted(_weights_in(folder, name, layout), key=lambda weights: (not weights.is_final, weights.path))
    for checkpoint in checkpoints:
        for weights in saved:
            if _belong_together(checkpoint, weights):
                checkpoint.weights = weights.path

    has_ended = False
    if checkpoints:
        last = checkpoints[-1]
        finals = [weights for weights in saved if weights.is_final]
        last_is_final = any(weights.path == last.weights for weights in finals)
        if layout.draws_after_its_end:
            has_ended = last_is_final and len(last.samples) >= len(first.samples)
        else:
            last_drawn = samples[-1].path.stat().st_mtime if has_true_times else 0
            has_ended = last_is_final or any(weights.written >= last_drawn for weights in finals)
    return Run(folder, name, layout, base, checkpoints, has_ended, replaced, samples[-1].time)


def _belong_together(checkpoint: Checkpoint, weights: _Weights) -> bool:
    has_its_number = weights.numbers.get(checkpoint.unit) == checkpoint.number
    return has_its_number and checkpoint.weights_not_before <= weights.written <= checkpoint.weights_not_after


def _has_true_times(samples: list[_Sample]) -> bool:
    """Whether the files still have the times at which they were written, which a copy of the folder may have lost."""
    first, last = samples[0], samples[-1]
    span_by_names = last.time - first.time
    span_by_files = last.path.stat().st_mtime - first.path.stat().st_mtime
    return abs(span_by_files - span_by_names) <= max(_CLOCK_SECONDS, span_by_names / 5)


def _latest_checkpoints(samples: list[_Sample], has_true_times: bool) -> list[Checkpoint]:
    """Groups samples, which are in order of time, into checkpoints without weights.

    Where the numbers go back, the run was started again, and the checkpoints past that point are no longer its own.
    """
    first = samples[0]
    checkpoints = [Checkpoint(first.unit, first.number, {first.prompt: first.path})]
    for previous, sample in pairwise(samples):
        is_the_same_moment = (previous.unit, previous.number) == (sample.unit, sample.number)
        if not is_the_same_moment or sample.prompt in checkpoints[-1].by_prompt:
            new = Checkpoint(sample.unit, sample.number)
            earlier = [checkpoint for checkpoint in checkpoints if _comes_before(checkpoint, new)]
            if has_true_times:
                _limit_the_times(checkpoints[-1], new, previous, sample, was_restarted=earlier != checkpoints)
            checkpoints = [*earlier, new]
        checkpoints[-1].by_prompt[sample.prompt] = sample.path
    if has_true_times:
        checkpoints[-1].weights_not_after = samples[-1].path.stat().st_mtime + _LONGEST_SAVE_SECONDS
    return checkpoints


def _comes_before(one: Checkpoint, other: Checkpoint) -> bool:
    return one.number < other.number and (one.unit == other.unit or one.number == 0)


def _limit_the_times(
    old: Checkpoint, new: Checkpoint, last_of_old: _Sample, first_of_new: _Sample, was_restarted: bool
) -> None:
    """Sets when two neighbours' weights can have been saved: next to their own samples, and not beyond the other's."""
    end_of_old = last_of_old.path.stat().st_mtime
    start_of_new = first_of_new.path.stat().st_mtime
    old.weights_not_after = start_of_new
    # The earlier run saved its last weights after its last samples, so the new run's begin only halfway between.
    new.weights_not_before = (end_of_old + start_of_new) / 2 if was_restarted else end_of_old


def _weights_in(folder: Path, name: str, layout: OutputLayout) -> Iterator[_Weights]:
    """Yields a run's files of weights. One that is named by its epoch, or by nothing, may have a step in its header."""
    pattern = re.compile(layout.checkpoint.replace("NAME", re.escape(name) or UNNAMED))
    for path in folder.glob(layout.weights):
        found = pattern.fullmatch(_name_within(folder, path))
        if not found or path.name.startswith("."):
            continue
        in_the_name = {unit: int(number) for unit, number in found.groupdict().items() if number}
        with suppress(FileNotFoundError):
            in_the_header = {} if "step" in in_the_name else moment_in_the_header(path)
            if in_the_header is not None:
                numbers = in_the_header | in_the_name
                yield _Weights(path, numbers, is_final=not in_the_name, written=path.stat().st_mtime)
