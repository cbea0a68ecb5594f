"""The records on disk, which are the truth. The CSV, MLflow, the report and the search's state all derive from them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel

from search.places import MANIFEST
from search.space import Space, extremes
from search.sweepfile.schema import Search
from search.sweepfile.space_reader import read_space
from trainable.config import Budget, Recipe
from trainable.errors import InputError
from trainable.events import Inspection, Progress
from trainable.files import write_text
from trainable.jobs import SAMPLES_FOLDER
from trainable.methods import WEIGHT_FILES

FORMAT_VERSION = 1
RUN_IDS = "mlflow-runs.json"
UNFINISHED = ("running", "interrupted")

M = TypeVar("M", bound=BaseModel)


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    id: str
    name: str
    family: str
    model_name: str
    model_fingerprint: str
    data_fingerprint: str
    settings: dict[str, Any]  # the sweep file as it last ran, with absolute paths and without `space`
    space: dict[str, Any] | None  # as written
    source: str  # the file's own text
    budget: Budget
    planned_trials: int
    trigger_words: str
    versions: dict[str, str]
    seconds: float = 0.0  # wall time, over all runs
    halted: str = ""  # why the last run gave up, if it did
    sample_prompts: list[str] = []
    base_inspection: Inspection | None = None

    @property
    def search_space(self) -> Space:
        return read_space(self.space, [])


class Record(Progress):
    trial: int
    recipe: Recipe
    repeat_of: int | None = None
    retries: int = 0
    inspection: Inspection | None = None

    @property
    def score(self) -> float | None:
        """The trial's result so far. One that diverged or failed has none, whatever it scored on the way."""
        return self.best.score if self.best and self.status in ("completed", "pruned", *UNFINISHED) else None


@dataclass
class Results:
    """One sweep's folder."""

    folder: Path
    manifest: Manifest
    records: dict[int, Record]

    @classmethod
    def open(cls, folder: Path) -> "Results":
        manifest = read_manifest(folder)
        assert manifest is not None
        records = [_read(Record, path) for path in folder.glob("trials/*/record.json")]
        return cls(
            folder, manifest, {record.trial: record for record in sorted(records, key=lambda record: record.trial)}
        )

    @classmethod
    def look_at(cls, folder: Path) -> "Results":
        """For readers: a trial that a killed driver left `running` is shown as what it is."""
        results = cls.open(folder)
        if not results.has_driver():
            for record in results.records.values():
                record.status = "interrupted" if record.status == "running" else record.status
        return results

    @property
    def search(self) -> Search:
        return Search(**self.manifest.settings["search"])

    @property
    def varied_keys(self) -> list[str]:
        """Those in the space, and any that differ between trials from before an edit."""
        recipes = [record.recipe for record in self.records.values() if record.repeat_of is None]
        keys = [
            key
            for key in Recipe.model_fields
            if any(getattr(recipe, key) != getattr(recipes[0], key) for recipe in recipes)
        ]
        if all(recipe.lora_alpha == recipe.lora_rank for recipe in recipes):
            keys = [key for key in keys if key != "lora_alpha"]
        return list(dict.fromkeys([*extremes(self.manifest.search_space), *keys]))

    def trial_folder(self, trial: int) -> Path:
        return self.folder / "trials" / f"{trial:04}"

    def weights(self, record: Record) -> Path:
        return self.trial_folder(record.trial) / WEIGHT_FILES[record.recipe.method]

    def samples(self, folder: Path) -> list[Path]:
        return sorted((folder / SAMPLES_FOLDER).glob("*.png"))[: len(self.manifest.sample_prompts)]

    def save(self, record: Record) -> None:
        write_text(self.trial_folder(record.trial) / "record.json", record.model_dump_json())
        self.records[record.trial] = record

    def save_manifest(self) -> None:
        write_text(self.folder / MANIFEST, self.manifest.model_dump_json(indent=1))

    def has_driver(self) -> bool:
        try:
            with driver_lock(self.folder).acquire(timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a read-only copy
            return False


def driver_lock(folder: Path) -> FileLock:
    """The system releases it when its holder dies, however that happens."""
    return FileLock(folder / ".lock")


def read_manifest(folder: Path) -> Manifest | None:
    return _read(Manifest, folder / MANIFEST) if (folder / MANIFEST).exists() else None


def has_results(folder: Path) -> bool:
    """Whether any trial got as far as a score or a divergence."""
    records = (_read(Record, path) for path in folder.glob("trials/*/record.json"))
    return any(record.evaluations or record.status == "diverged" for record in records)


def _read(kind: type[M], path: Path) -> M:
    try:
        stored = json.loads(path.read_bytes())
        if stored.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise InputError(
                f"{path}: was written by a newer diffsweep (format {stored['format_version']}). Upgrade to read it."
            )
        return kind.model_validate(stored)
    except (ValueError, AttributeError) as error:
        raise InputError(
            f"{path}: is damaged ({str(error).splitlines()[0]}). Restore it from a backup, or move its folder away."
        ) from None
