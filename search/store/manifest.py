"""sweep.json: the settings that a sweep ran with."""

import uuid
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel, field_validator

from search.config.pictures import judging_models
from search.config.plan import Plan
from search.config.schema import SECTIONS, Header
from search.config.space import Space
from search.config.space_reader import read_space
from search.store.files import MANIFEST, Store
from search.store.versions import FORMAT_VERSION, read_stored
from trainable.config import Budget
from trainable.messages import Inspection
from trainable.models.hub import fingerprint

_LIBRARIES = ("torch", "diffusers", "transformers", "peft", "accelerate", "ray", "optuna", "mlflow")


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    id: str
    name: str
    family: str
    model_name: str
    model_fingerprint: str
    revisions: dict[str, str] = {}  # of the model's Hub names
    data_fingerprint: str
    training_images: int = 0  # 0 where an older release didn't count them
    held_out: int = 0
    resolution: int = 0
    judge_fingerprints: dict[str, str] = {}  # by their keys in `samples`
    settings: dict[str, Any]  # the sweep file as it last ran, with absolute paths and without `space`
    space: dict[str, Any] | None  # as written
    source: str  # the file's own text
    budget: Budget
    planned_trials: int
    trigger_words: str
    versions: dict[str, str]
    seconds: float = 0.0  # wall time, over all runs
    expected_end: float | None = None  # of the present run, in seconds since 1970
    trials_given_up: int = 0  # so as to end inside search.max_hours
    out_of_time: bool = False  # whether a trial was stopped for that
    next_trial: int = 0  # so that no number is used twice, even if its trial's folder is moved away
    keeps_all_weights: bool = True  # unless its file says otherwise, as sweeps of older releases did
    parts_lookalikes: bool = True  # whether near-duplicates may lie across the split, as in older releases
    halted: str = ""  # why the last run gave up, if it did
    sample_prompts: list[str] = []
    base_inspection: Inspection | None = None

    @field_validator("settings")
    @classmethod
    def _with_newer_keys(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """A key that an older release lacked has its default, which is what that release did."""
        header = {key: settings.get(key) for key in Header.model_fields}
        return header | {
            name: section.model_validate(settings.get(name, {})).model_dump() for name, section in SECTIONS.items()
        }

    @property
    def search_space(self) -> Space:
        return read_space(self.space, [])


def read_manifest(store: Store) -> Manifest | None:
    return read_stored(Manifest, store, MANIFEST) if store.find(f"{MANIFEST}*") else None


def manifest_of(plan: Plan) -> Manifest:
    file = plan.file
    sections = {name: getattr(file, name).model_dump() for name in SECTIONS}
    return Manifest(
        id=uuid.uuid4().hex,
        name=file.header.name,
        family=plan.model.family.name,
        model_name=plan.model.name,
        model_fingerprint=plan.model.fingerprint,
        revisions=plan.model.revisions,
        data_fingerprint=plan.dataset.fingerprint,
        keeps_all_weights=False,
        parts_lookalikes=plan.settled.parts_lookalikes,
        training_images=len(plan.dataset.training),
        resolution=plan.dataset.resolution,
        held_out=len(plan.dataset.validation),
        judge_fingerprints={key: fingerprint(name) for key, name in judging_models(file).items() if plan.judging},
        settings=file.header.model_dump() | sections,
        space=file.document.values.get("space") if file.space else None,
        source=file.document.text,
        budget=plan.budget,
        planned_trials=plan.trials,
        trigger_words=file.train.placeholder_token
        or file.data.trigger_word
        or file.data.prompt
        or _shared_opening([each.caption for each in plan.dataset.training]),
        versions={library: version(library) for library in _LIBRARIES},
    )


def _shared_opening(captions: list[str]) -> str:
    """Trigger words are, by custom, the tags that every caption starts with."""
    shared = []
    for tags in zip(*(caption.split(",") for caption in captions), strict=False):
        if len(set(tags)) > 1:
            break
        shared.append(tags[0])
    return ",".join(shared)
