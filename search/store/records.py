"""The records on disk, which are the truth. The CSV, MLflow, the report and the search's state all derive from them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from search.config.schema import Search
from search.config.space import extremes
from search.store.files import BASE, MANIFEST, TRIALS, Store, trial_folder
from search.store.manifest import Manifest
from search.store.versions import DamagedError, read_stored, write_stored
from trainable.config import Recipe
from trainable.data.images import is_whole_picture
from trainable.evaluation.score import noises_each
from trainable.formats.files import is_whole_tensor_file
from trainable.messages import PHOTOS_FOLDER, SAMPLES_FOLDER, SCORED, UNFINISHED, Inspection, Progress, Quality

RECORD = "record.json"


class Record(Progress):
    trial: int
    recipe: Recipe
    repeat_of: int | None = None
    retries: int = 0
    is_retrained: bool = False  # since its files were lost
    inspection: Inspection | None = None

    @property
    def folder(self) -> str:
        return trial_folder(self.trial)

    @property
    def weights(self) -> str:
        return f"{self.folder}/{self.recipe.method_spec.weights_file}"

    @property
    def may_be_pruned(self) -> bool:
        """The verdict needs the baseline and the repeats at full length. A retrained trial was judged before."""
        return self.trial != 0 and self.repeat_of is None and not self.is_retrained

    @property
    def score(self) -> float | None:
        """The trial's result so far. One that diverged or failed has none, whatever it scored on the way."""
        return self.best.score if self.best and self.status in SCORED else None

    @property
    def quality(self) -> Quality | None:
        """Of its best checkpoint, and a finalist's at its best strength."""
        if self.best is None or self.status not in SCORED:
            return None
        return (self.inspection and self.inspection.quality) or self.best.quality

    @property
    def value(self) -> float | None:
        """Its result in the terms of the objective that decides."""
        return self.quality.mean if self.quality else self.score

    @property
    def strength(self) -> float:
        return self.inspection.strength if self.inspection else 1.0

    @property
    def cost(self) -> float:
        """Its standing under either objective: lower is better, and a trial with no result is last."""
        if self.quality:
            return 1 - (self.quality.mean - self.base_quality)
        return math.inf if self.score is None else self.score

    @property
    def picture_measures(self) -> dict[str, float | None]:
        quality, likeness = self.quality, self.inspection.likeness if self.inspection else None
        if quality is None:
            return {"quality": None, "likeness": likeness, "prompt_following": None, "strength": None}
        measures = {
            "quality": quality.mean,
            "likeness": quality.likeness or likeness,
            "prompt_following": quality.prompt_following,
        }
        return measures | {"strength": self.strength}


@dataclass
class Results:
    """One sweep's manifest and records, and the store that they are kept in."""

    store: Store
    manifest: Manifest
    records: dict[int, Record]
    revision: int = 0  # counts the saves, so that what is derived from the records knows when it is stale
    damage: dict[str, str] = field(default_factory=dict)  # what to say of each file that couldn't be read

    @classmethod
    def open(cls, store: Store) -> "Results":
        damage: dict[str, str] = {}
        manifest = read_stored(Manifest, store, MANIFEST, damage)
        records = sorted(_read_records(store, damage), key=lambda record: record.trial)
        return cls(store, manifest, {record.trial: record for record in records}, damage=damage)

    @classmethod
    def look_at(cls, store: Store) -> "Results":
        """For readers: a trial that a killed driver left `running` is shown as what it is."""
        results = cls.open(store)
        if not store.has_driver():
            for record in results.records.values():
                record.status = "interrupted" if record.status == "running" else record.status
        return results

    @property
    def folder(self) -> Path:
        return self.store.folder

    @property
    def searched(self) -> list[Record]:
        """All but the repeats."""
        return [record for record in self.records.values() if record.repeat_of is None]

    @property
    def has_trained(self) -> bool:
        return any(record.images_seen for record in self.records.values())

    @property
    def by_pictures(self) -> bool:
        return self.manifest.settings["search"]["objective"] != "loss"

    @property
    def measure(self) -> str:
        """The name of the value that decides."""
        return "quality" if self.by_pictures else "score"

    @property
    def held_out(self) -> int:
        """How many images trials are scored on. An older manifest doesn't say: then, the fewest that it can be."""
        if self.manifest.held_out:
            return self.manifest.held_out
        rows = max((len(record.base_losses) for record in self.records.values()), default=0)
        counts = [count for count in range(1, rows + 1) if count * noises_each(count) == rows]
        asked_for = self.manifest.settings["data"]["validation"]
        return int(asked_for) if asked_for in counts else min(counts, default=1)

    @property
    def is_over(self) -> bool:
        unfinished = any(record.status in UNFINISHED for record in self.records.values())
        return len(self.searched) >= self.manifest.planned_trials and not unfinished

    @property
    def by_standing(self) -> list[Record]:
        return sorted(self.records.values(), key=lambda record: (record.cost, record.trial))

    @property
    def search(self) -> Search:
        return Search(**self.manifest.settings["search"])

    @property
    def varied_keys(self) -> list[str]:
        """Those in the space, and any that differ between trials from before an edit."""
        recipes = [record.recipe for record in self.searched]
        keys = [
            key
            for key in Recipe.model_fields
            if any(getattr(recipe, key) != getattr(recipes[0], key) for recipe in recipes)
        ]
        if all(recipe.lora_alpha == recipe.lora_rank for recipe in recipes):
            keys = [key for key in keys if key != "lora_alpha"]
        return list(dict.fromkeys([*extremes(self.manifest.search_space), *keys]))

    def weights(self, record: Record) -> Path:
        return self.store.file(record.weights)

    def has_weights(self, record: Record) -> bool:
        return is_whole_tensor_file(self.weights(record))

    def samples(self, folder: str) -> list[Path]:
        """All of them or none, so that each stays under its prompt."""
        names = [f"{folder}/{SAMPLES_FOLDER}/{number:02}.png" for number in range(len(self.manifest.sample_prompts))]
        return paths if len(paths := self._whole_pictures(names)) == len(names) else []

    def photos(self) -> list[Path]:
        return self._whole_pictures(self.store.find(f"{BASE}/{PHOTOS_FOLDER}/*.png"))

    def _whole_pictures(self, names: list[str]) -> list[Path]:
        for name in names:
            if not is_whole_picture(path := self.store.file(name)):
                self.damage[name] = f"{path} is damaged or gone. Running the sweep again draws it."
        return [self.store.path(name) for name in names if name not in self.damage]

    def save(self, record: Record) -> None:
        write_stored(self.store, f"{record.folder}/{RECORD}", record.model_dump_json())
        self.records[record.trial] = record
        self.manifest.next_trial = max(self.manifest.next_trial, record.trial + 1)
        self.revision += 1

    def save_manifest(self) -> None:
        write_stored(self.store, MANIFEST, self.manifest.model_dump_json(indent=1))


def read_record(store: Store, trial: int) -> Record:
    return read_stored(Record, store, f"{trial_folder(trial)}/{RECORD}")


def has_results(store: Store) -> bool:
    """Whether any trial got as far as a score or a divergence, or may have."""
    damage: dict[str, str] = {}
    return any(each.evaluations or each.status == "diverged" for each in _read_records(store, damage)) or bool(damage)


def _read_records(store: Store, damage: dict[str, str]) -> Iterator[Record]:
    """A trial with no readable record is left out, and `damage` is told under its folder's name."""
    for folder in sorted({name.rpartition("/")[0] for name in store.find(f"{TRIALS}/[0-9]*/[!.]*")}):
        try:
            if folder.rpartition("/")[2].isdecimal():  # not a user's copy beside it
                yield read_stored(Record, store, f"{folder}/{RECORD}", damage)
        except DamagedError:
            path = store.path(f"{folder}/{RECORD}")
            damage[folder] = (
                f"{path} is damaged or gone, so that trial is left out. Running the sweep again replaces it."
            )
