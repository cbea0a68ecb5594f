"""How values are written, so that one trial reads the same in the terminal, the report and MLflow."""

import shlex
from dataclasses import dataclass
from typing import Self

from search.store.locations import roots_to_read
from search.store.records import Record
from search.store.results import Results
from search.sweep_file.space import shown
from search.verdict.contender import Contender
from search.verdict.decision import Verdict
from trainable.formats.buckets import address_of
from trainable.phrases import listed

_LONGEST_CELL = 20
_USUAL_KEYS = ["learning_rate", "batch_size"]
_SHORT_NAMES = {
    "learning_rate": "rate",
    "batch_size": "batch",
    "lora_rank": "rank",
    "lora_alpha": "alpha",
    "lora_targets": "targets",
}


def figure(value: float | None, measure: str) -> str:
    """A value with as many digits as its measure deserves, or nothing for None."""
    return "" if value is None else f"{value:z.{4 if measure == 'score' else 3}f}"


def status_of(record: Record) -> str:
    """A trial's status, in words."""
    if record.file is None:
        return record.status.replace("_", " ")
    if record.status == "failed":
        return "left out"
    return "not judged" if record.value is None else "judged"


def named(results: Results, record: Record) -> str:
    """What a sentence calls a trial."""
    return results.file_name(record) if record.file else f"trial {record.trial}"


def how_far(results: Results, record: Record, images_seen: int = 0) -> dict[str, str]:
    """A leaderboard's cells for how far a trial was trained, or a file was tested, by their titles."""
    if record.file:
        if record.judgement is None:
            return {"strength": "", "pictures": ""}
        return {"strength": f"{record.strength:g}", "pictures": str(len(record.judgement.qualities))}
    cells = {"at": "", "latest": "", "images": f"{max(record.images_seen, images_seen):,}"}
    if record.best and record.value is not None:
        latest = record.evaluations[-1].images
        latest_value = record.value if latest == record.chosen_images else record.values.get(latest)
        cells |= {"at": f"{record.chosen_images:,}", "latest": figure(latest_value, results.measure)}
    if results.by_pictures:
        cells["score"] = figure(record.score, "score")
    return cells


def with_interval(contender: Contender, results: Results) -> str:
    """A recipe's value, with its interval and its seeds where it has them."""
    value, measure, notes = contender.value, results.measure, []
    if contender.has_enough_cases:
        low, high = value - contender.margin, value + contender.margin
        if measure == "score":
            low = max(0, low)
        elif results.quality_is_a_chance:
            low, high = max(0, low), min(1, high)
        notes.append(f"95% interval {figure(low, measure)} to {figure(high, measure)}")
    if len(contender.runs) > 1:
        notes.append(
            f"the mean of {len(contender.runs)} seeds, of which the first had {figure(contender.first.value, measure)}"
        )
    return f"{figure(value, measure)} ({'; '.join(notes)})" if notes else figure(value, measure)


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
    """The winner, any others of a race in their order there, and then the rest by their own values."""
    first = [verdict.winner] if verdict.winner else []
    if results.manifest.race:
        first += [other for other in verdict.others if other.first.final]
    places = {contender.trial: place for place, contender in enumerate(first)}
    return sorted(results.by_standing, key=lambda record: places.get(record.trial, len(places)))


def value_note(results: Results) -> str:
    """What a leaderboard's values are."""
    if results.manifest.ranks_files:
        return "A finalist's quality is from the final round, at its best strength. Any other's is from a first look."
    note = f"The {results.measure} is a trial's best, at so many images."
    if results.manifest.race and any(record.final for record in results.records.values()):
        note = (
            "A finalist's quality is from the final round, and any other's from its best checkpoint, which flatters it."
        )
    if others := [f"trial {n} at {record.strength:g}" for n, record in results.records.items() if record.strength != 1]:
        note += f" Each is at strength 1, but for {listed(others)}."
    return note


def describe(results: Results, record: Record) -> str:
    """A trial's values for the keys that vary, or the file that it stands for."""
    if record.file:
        return results.file_name(record)
    pairs = [f"{key} {shown(getattr(record.recipe, key))}" for key in results.varied_keys or _USUAL_KEYS]
    return ", ".join(sorted(pairs, key=lambda pair: len(pair) > 2 * _LONGEST_CELL))


def results_flag(results: Results, from_anywhere: bool = False) -> str:
    """The --results that a command needs to find this sweep from the current folder, if any, or from every folder."""
    root = results.folder.parent
    if root in roots_to_read(None) and not from_anywhere:
        return ""
    return f" --results {shlex.quote(address_of(root) or str(root))}"


def export_command(results: Results, *flags: str, format: str | None = None, from_anywhere: bool = False) -> str:
    """The `diffsweep export` command for this sweep, with these flags."""
    name = results.manifest.name
    chosen, file = (["--format", format], f"{name}-{format}") if format else ([], name)
    command = shlex.join(["diffsweep", "export", name, *flags, *chosen, "--output", f"{file}.safetensors"])
    return command + results_flag(results, from_anywhere)


def pick_command(results: Results, *flags: str) -> str:
    """The `diffsweep pick` command for this sweep, with these flags."""
    return shlex.join(["diffsweep", "pick", results.manifest.name, *flags]) + results_flag(results)


@dataclass(frozen=True)
class KeyColumns:
    """A table's columns for the keys that vary. A value too long for a cell gets a label, which a legend explains."""

    results: Results
    keys: list[str]
    labels: dict[str, str]  # by value

    @classmethod
    def of(cls, results: Results) -> Self:
        if results.manifest.ranks_files:
            return cls(results, ["file", "lora_rank"], {})
        keys = results.varied_keys or _USUAL_KEYS
        values = dict.fromkeys(shown(getattr(record.recipe, key)) for record in results.searched for key in keys)
        long = (value for value in values if len(value) > _LONGEST_CELL)
        return cls(results, keys, {value: f"[{number}]" for number, value in enumerate(long, 1)})

    @property
    def titles(self) -> list[str]:
        return [_SHORT_NAMES.get(key, key) for key in self.keys]

    def cells(self, record: Record) -> list[str]:
        if record.file:
            return [self.results.file_name(record), str(record.settings.get("lora_rank", ""))]
        return [self.labels.get(value := shown(getattr(record.recipe, key)), value) for key in self.keys]

    @property
    def legend(self) -> list[str]:
        return [f"{label} is {value}" for value, label in self.labels.items()]
