"""How values are written, so that one trial reads the same in the terminal, the report and MLflow."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from search.store.locations import roots_to_read, short
from search.store.records import Record, base_quality_in
from search.store.results import Results
from search.sweep_file.space import shown
from search.verdict.decision import Verdict
from trainable.formats.buckets import address_of
from trainable.phrases import first_few
from trainable.windows import shell_words

_LONGEST_CELL = 20
_USUAL_KEYS = ["learning_rate", "batch_size"]
_SHORT_NAMES = {
    "learning_rate": "rate",
    "batch_size": "batch",
    "lora_rank": "rank",
    "lora_alpha": "alpha",
    "lora_targets": "targets",
}


def status_of(record: Record) -> str:
    """A trial's status, in words."""
    if record.source is None:
        return record.status.replace("_", " ")
    if record.status == "failed":
        return "left out"
    return "not judged" if record.value is None else "judged"


def of_the_base_model(results: Results) -> str:
    """The base model's value: a score of 1, a quality of 0, or whatever a user's own judge gave it."""
    objective = results.objective
    value = objective.value_of(1, base_quality_in(results.records.values()))
    return f"{value:g}" if value in (0, 1) else objective.figure(value)


def named(results: Results, record: Record, opens_a_sentence: bool = False) -> str:
    """What a sentence calls a trial."""
    return trials_named(results, [record], opens_a_sentence)


def trials_named(results: Results, records: Sequence[Record], opens_a_sentence: bool = False) -> str:
    """What a sentence calls some trials: "trials 1 and 4", or their files' names."""
    if files := [results.file_name(record.source) for record in records if record.source]:
        return first_few(files)
    words = f"{'trial' if len(records) == 1 else 'trials'} {first_few([record.trial for record in records])}"
    return words.capitalize() if opens_a_sentence else words


def roles(results: Results, verdict: Verdict, is_final: bool) -> dict[int, list[str]]:
    """What each trial is in the verdict, the weightiest first."""
    found: dict[int, list[str]] = {trial: [] for trial in results.records}
    judges = verdict.judges_winner
    for role, trials in (
        ("winner" if is_final else "leader", [verdict.winner.trial] if verdict.winner else []),
        ("your choice", [verdict.pick.weights.trial] if verdict.pick else []),
        (
            "judge's choice",
            [judges.trial] if judges and verdict.winner and judges.trial != verdict.winner.trial else [],
        ),
        ("vetoed", list(verdict.vetoes)),
        ("baseline", [0] if 0 in found else []),
        ("undecided", [contender.trial for contender in verdict.undecided]),
    ):
        for trial in trials:
            found[trial].append(role)
    for record in results.records.values():
        found[record.trial] += [] if record.repeat_of is None else [f"repeat of {record.repeat_of}"]
    return found


def in_order(results: Results, verdict: Verdict) -> list[Record]:
    """The winner, those that were raced or repeated by how they did there, and the rest by their own values."""
    first = [verdict.winner] if verdict.winner else []
    smoothed = verdict.course.smoothed if verdict.course else {}
    for other in () if smoothed else verdict.others:
        if len(other.runs) > 1 or (results.objective.by_pictures and other.first.final):
            first.append(other)
    trials = dict.fromkeys([*(contender.trial for contender in first), *smoothed])
    places = {trial: place for place, trial in enumerate(trials)}
    return sorted(results.by_standing, key=lambda record: places.get(record.trial, len(places)))


def places_in(results: Results, verdict: Verdict) -> dict[int, int]:
    """Each trial's place in a leaderboard, where the winner's is 1."""
    return {record.trial: place for place, record in enumerate(in_order(results, verdict), 1)}


def describe(results: Results, record: Record) -> str:
    """A trial's values for the keys that vary, or the file that it stands for."""
    if record.source:
        return results.file_name(record.source)
    pairs = [f"{key} {shown(getattr(record.recipe, key))}" for key in results.varied_keys or _USUAL_KEYS]
    return ", ".join(sorted(pairs, key=lambda pair: len(pair) > 2 * _LONGEST_CELL))


def results_flag(results: Results) -> str:
    """The --results that a command needs to find this sweep, if any."""
    root = results.folder.parent
    is_found = root in roots_to_read(None) or (results.is_seen_from_its_folder and not address_of(root))
    return "" if is_found else f" --results {shell_words(address_of(root) or str(root))}"


def in_a_command(results: Results, path: Path) -> str:
    """A file as a command names it. In a report, that holds wherever the sweep's folder is moved."""
    if not results.is_seen_from_its_folder or address_of(path):
        return short(path)
    return str(path.relative_to(results.folder) if path.is_relative_to(results.folder) else path)


def export_command(results: Results, *flags: str, format: str | None = None, label: str = "") -> str:
    """The `diffsweep export` command for this sweep, with these flags. A label goes into its file's name."""
    name = results.manifest.name
    format_flag = ["--format", format] if format else []
    file = "-".join(filter(None, [name, format, label])) + ".safetensors"
    return shell_words("diffsweep", "export", name, *flags, *format_flag, "--output", file) + results_flag(results)


def sample_command(results: Results) -> str:
    """The `diffsweep sample` command for this sweep's winner."""
    name = results.manifest.name
    return shell_words("diffsweep", "sample", name, "--output", f"{name}.png") + results_flag(results)


def pick_command(results: Results, *flags: str) -> str:
    """The `diffsweep pick` command for this sweep, with these flags."""
    return shell_words("diffsweep", "pick", results.manifest.name, *flags) + results_flag(results)


@dataclass(frozen=True)
class KeyColumns:
    """A table's columns for the keys that vary. A value too long for a cell gets a label, which a legend explains."""

    results: Results
    keys: list[str]
    labels: dict[str, str]  # by value

    @classmethod
    def of(cls, results: Results) -> Self:
        if results.manifest.ranks_files:
            return cls(results, ["lora_rank", "file"] if results.manifest.loads_its_model else ["file"], {})
        keys = results.varied_keys or _USUAL_KEYS
        values = dict.fromkeys(shown(getattr(record.recipe, key)) for record in results.searched for key in keys)
        long = (value for value in values if len(value) > _LONGEST_CELL)
        return cls(results, keys, {value: f"[{number}]" for number, value in enumerate(long, 1)})

    @property
    def titles(self) -> list[str]:
        return [_SHORT_NAMES.get(key, key) for key in self.keys]

    def cells(self, record: Record) -> list[str]:
        if record.source:
            known = record.settings | {"file": self.results.file_name(record.source)}
            return [str(known.get(key, "")) for key in self.keys]
        return [self.labels.get(value := shown(getattr(record.recipe, key)), value) for key in self.keys]

    @property
    def legend(self) -> list[str]:
        return [f"{label} is {value}" for value, label in self.labels.items()]
