"""sweep.json: the settings that a sweep ran with."""

import uuid
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from pydantic import BaseModel, field_validator

from search.planning.checkpoint_source import SOURCES, CheckpointSource, SourceName
from search.planning.final_round import RacePlan
from search.planning.judging_plan import judge_fingerprints
from search.planning.plan import Plan
from search.planning.same_targets import without_targets
from search.planning.trigger_words import trigger_words_of
from search.store.backup_copies import read_stored
from search.store.files import BEST, MANIFEST, Store
from search.store.migrations import migrated_manifest
from search.store.weights import Candidate
from search.sweep_file.command_words import placeholders_in
from search.sweep_file.schema import NO_MODEL, SECTIONS, Header
from search.sweep_file.space import Space
from search.sweep_file.space_reader import read_space
from trainable.config import Budget, Recipe
from trainable.formats.experts import files_for
from trainable.formats.files import digest, file_digest
from trainable.formats.migrations import FORMAT_VERSION
from trainable.messages import Assumptions, Judgement
from trainable.models.hub import fingerprint
from trainable.objective import Objective
from trainable.registry.families import FAMILIES, OTHER, Family
from trainable.registry.methods import Method

_LIBRARIES = ("torch", "diffusers", "transformers", "peft", "accelerate", "ray", "optuna", "mlflow")


# Why the latest run ended, unless it had the number of trials that its file asks for.
Ending = Literal[
    "nothing_to_gain",  # of a search that ends by itself
    "most_trials",  # such a search reached its limit first
    "no_new_recipe",  # the searcher had none left
    "no_time_for_more",  # no further trial would have ended inside search.max_hours
    "out_of_time",  # a trial was stopped for search.max_hours
    "failures",  # several trials in a row failed
]
ENDS_OF_A_SEARCH = ("nothing_to_gain", "most_trials", "no_new_recipe", "no_time_for_more")  # the others only stop a run


class WatchedRun(BaseModel):
    """What `watch` last saw of another trainer's run, beyond its checkpoints."""

    folder: str
    name: str  # by which the trainer's files are told from other runs' there
    sweep_file: str
    has_ended: bool = False
    has_a_log: bool = False
    divergence: str = ""  # what its loss shows, if it has diverged
    advice_for_the_base: str = ""  # how to get samples of the base model, if there are none


class Manifest(BaseModel):
    """What holds for a whole sweep: its settings, what it ran on, and how its latest run ended."""

    format_version: int = FORMAT_VERSION
    id: str
    name: str
    checkpoints_from: SourceName = "worker"
    watched: WatchedRun | None = None
    config_digest: str = ""  # of the imported files, if trainer.command is given them
    family: str
    model_name: str
    model_fingerprint: str
    revisions: dict[str, str] = {}  # of the model's Hub names
    data_fingerprint: str
    start_digest: str = ""  # of the LoRA that its trials start from
    subject_fingerprint: str = ""  # of all that says where the photos' subject is, if some trial learns that alone
    training_images: int
    held_out: int
    photos_and_clips: int
    resolution: int
    judge_fingerprints: dict[
        str, str
    ]  # by their keys in `samples`, `version` for our code, and `objective` for a user's
    settings: dict[str, Any]  # the sweep file as it last ran, with absolute paths and without `space`
    kept_defaults: dict[str, Any]  # for keys whose default has changed since the sweep began
    space: dict[str, Any] | None  # as written
    same_targets: list[str] = []  # its choices of `lora_targets` that are left out, as another's layers
    source: str  # the file's own text
    budget: Budget
    planned_trials: int  # at most
    trial_length: int | None = None  # the images that each trial has time for, once search.max_hours has been weighed
    trigger_words: str
    versions: dict[str, str]
    checkpoint_round: str | None  # the name of the round that judges checkpoints, where pictures decide
    final_round: str | None  # its name
    race: RacePlan | None  # its limits, where pictures decide
    sample_prompts: list[str]  # of the final round, one for each picture
    sample_frames: int = 1  # of each, where they are clips
    denoisers: int = 1  # of the model, each with a file of its own in an export
    race_is_closed: bool = False  # whether other rules ran its final round, so that the stored outcome stands
    last_winner: Candidate | None = None  # of the judge's latest final verdict, until it has new rivals
    defender: Candidate | None = None  # the winner from before the latest new trials or files
    assumptions: Assumptions = Assumptions()  # of the judge of checkpoints, once a worker has loaded that
    base_judgement: Judgement | None = None  # in the final round
    seconds: float = 0.0  # wall time, over all runs
    expected_end: float | None = None  # of the present run, in seconds since 1970
    ending: Ending | None = None
    next_trial: int = 0  # so that no number is used twice, even if its trial's folder is moved away

    @field_validator("settings")
    @classmethod
    def _checked_as_a_file_is(cls, settings: dict[str, Any]) -> dict[str, Any]:
        header = {key: settings[key] for key in Header.model_fields}
        return header | {name: kind.model_validate(settings[name]).model_dump() for name, kind in SECTIONS.items()}

    @property
    def objective(self) -> Objective:
        """What decides between its trials."""
        return Objective(self.settings["search"]["objective"])

    @property
    def checkpoint_source(self) -> CheckpointSource:
        """Where its checkpoints come from."""
        return SOURCES[self.checkpoints_from]

    @property
    def ranks_files(self) -> bool:
        """Whether its trials are files that were trained elsewhere."""
        return not self.checkpoint_source.trains

    @property
    def model_family(self) -> Family:
        """The facts of its model's family."""
        return OTHER if self.family == OTHER.name else FAMILIES[self.family]

    @property
    def names_a_model(self) -> bool:
        """Whether its file has a `model`, which a watched run needn't."""
        return bool(self.settings["model"] != NO_MODEL)

    @property
    def loads_its_model(self) -> bool:
        """Whether we draw with its model. If not, its pictures and its weights are as another trainer wrote them."""
        return self.model_family.can_be_loaded

    @property
    def method(self) -> Method:
        """The facts of its baseline's method."""
        return Recipe(**self.settings["train"]).method_spec

    @property
    def best_weights(self) -> list[str]:
        """The file in best/ that a winner's weights go to, or that of each of two denoisers."""
        return [str(name) for name in files_for(PurePosixPath(BEST, self.method.weights_file), self.denoisers)]

    def is_defending(self, trial: int) -> bool:
        """Whether this trial had won before the latest trials or files were added."""
        return self.defender is not None and self.defender.weights.trial == trial

    @property
    def search_space(self) -> Space:
        """The stored `space`, read as a sweep file's is."""
        return without_targets(read_space(self.space, []), self.same_targets)

    @property
    def shortened_to(self) -> int | None:
        """The images at which every trial ends, if search.max_hours has no room for the whole length."""
        return self.trial_length if self.trial_length != self.budget.max_images else None


def read_manifest(store: Store, damage: dict[str, str] | None = None) -> Manifest | None:
    """The manifest in this folder, if it has one. If its spare copy had to be read, that is noted in `damage`."""
    if not store.find(f"{MANIFEST}*"):
        return None
    return read_stored(Manifest, migrated_manifest, store, MANIFEST, damage)


def manifest_of(plan: Plan) -> Manifest:
    """The manifest of a new sweep with this plan."""
    file, final_round = plan.file, plan.final_round
    sections = {name: getattr(file, name).model_dump() for name in SECTIONS}
    return Manifest(
        id=uuid.uuid4().hex,
        name=file.header.name,
        checkpoints_from=plan.checkpoints_from.name,
        config_digest=_config_digest(plan),
        family=plan.model.family.name,
        model_name=plan.model.name,
        model_fingerprint=plan.model.fingerprint,
        revisions=plan.revisions,
        data_fingerprint=plan.dataset.fingerprint,
        start_digest=plan.start_digest,
        subject_fingerprint=_subject_fingerprint(plan),
        training_images=len(plan.dataset.training),
        photos_and_clips=plan.dataset.photos_and_clips,
        resolution=plan.dataset.resolution,
        held_out=len(plan.dataset.validation),
        judge_fingerprints=judge_fingerprints(file),
        settings=file.header.model_dump() | sections,
        kept_defaults=plan.settled.defaults,
        space=file.document.values.get("space") if file.space else None,
        same_targets=list(plan.same_targets),
        source=file.document.text,
        budget=plan.budget,
        planned_trials=plan.trials,
        trigger_words=trigger_words_of(plan),
        versions={library: version(library) for library in _LIBRARIES},
        checkpoint_round=plan.judging.name if plan.judging else None,
        sample_frames=plan.dataset.frames if plan.model.family.can_be_loaded else 1,
        denoisers=len(plan.model.denoisers),
        final_round=final_round.name if final_round else None,
        race=final_round.race if final_round else None,
        sample_prompts=list(final_round.judging.prompts) if final_round else [],
    )


def _config_digest(plan: Plan) -> str:
    if "config" not in placeholders_in(plan.file.trainer.command or ""):
        return ""
    return digest([file_digest(Path(name)) for name in plan.file.header.imported_from])


def _subject_fingerprint(plan: Plan) -> str:
    if not plan.file.needs_the_subject_found:
        return ""
    samples = plan.file.samples
    masks = [example.subject_mask and example.subject_mask.content for example in plan.dataset.training]
    return digest(fingerprint(samples.likeness_model), samples.chosen_likeness, list(filter(None, masks)))
