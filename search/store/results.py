"""One sweep as it is stored: its manifest and its records, and the weights and pictures that they speak of."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from search.planning.criteria import JUDGE_VERSION
from search.store.backup_copies import write_stored
from search.store.files import BASE, MANIFEST, VOTES, Store
from search.store.manifest import ENDS_OF_A_SEARCH, Manifest, read_manifest
from search.store.records import RECORD, Record, Source, read_records
from search.store.votes import Votes, read_votes
from search.store.weights import Candidate, release_all_but
from search.sweep_file.schema import AUTO, Search
from search.sweep_file.space import extremes
from trainable.config import Recipe
from trainable.data.images import is_whole_picture
from trainable.data.media import file_name
from trainable.errors import InputError
from trainable.formats.files import is_whole_tensor_file
from trainable.messages import PHOTOS_FOLDER, STARTS_FOLDER, SUBJECT_FOLDER, UNFINISHED, Assumptions, Judgement
from trainable.objective import Objective


@dataclass
class Results:
    """One sweep's manifest and records, and the store that they are kept in."""

    store: Store
    manifest: Manifest
    records: dict[int, Record]
    revision: int = 0  # counts the saves, so that what is derived from the records knows when it is stale
    damage: dict[str, str] = field(default_factory=dict)  # what to say of each file that couldn't be read
    votes: Votes = field(default_factory=Votes)
    is_seen_from_its_folder: bool = False  # whether the commands that are written for it will be typed there

    @classmethod
    def open(cls, store: Store) -> "Results":
        """Reads a sweep, as its driver does."""
        damage: dict[str, str] = {}
        if (manifest := read_manifest(store, damage)) is None:
            raise InputError(f"{store.folder} holds no sweep: it has no {MANIFEST}.")
        records = sorted(read_records(store, damage), key=lambda record: record.trial)
        votes = read_votes(store, damage)
        return cls(store, manifest, {record.trial: record for record in records}, damage=damage, votes=votes)

    @classmethod
    def look_at(cls, store: Store) -> "Results":
        """Reads a sweep for showing. A trial that a killed driver left `running` is given as interrupted."""
        results = cls.open(store)
        if not store.has_driver():
            for record in results.records.values():
                if record.status == "running":
                    record.status = "interrupted"
        return results

    @property
    def folder(self) -> Path:
        """The sweep's folder, or this machine's mirror of it."""
        return self.store.folder

    @property
    def search(self) -> Search:
        """The `search` section that the sweep last ran with."""
        return Search(**self.manifest.settings["search"])

    @property
    def searched(self) -> list[Record]:
        """All trials but the repeats."""
        return [record for record in self.records.values() if record.repeat_of is None]

    @property
    def by_standing(self) -> list[Record]:
        """All trials, the best value first."""
        return sorted(self.records.values(), key=lambda record: (record.cost, record.trial))

    @property
    def protected(self) -> list[Candidate]:
        """What must stay as it is, whatever its trial does later: a person's choice, and earlier winners."""
        return list(filter(None, [self.votes.pick, self.manifest.last_winner, self.manifest.defender]))

    @property
    def has_trained(self) -> bool:
        """Whether any trial has recorded a step."""
        return any(record.images_seen for record in self.records.values())

    @property
    def objective(self) -> Objective:
        """What decides between its trials."""
        return self.manifest.objective

    @property
    def has_an_earlier_judge(self) -> bool:
        """Whether its pictures were measured by another release's judge, whose values mean something else."""
        fingerprints = self.manifest.judge_fingerprints
        return "likeness_model" in fingerprints and fingerprints.get("version") != JUDGE_VERSION

    @property
    def assumptions(self) -> Assumptions:
        """What its judge settled for itself, once a worker has said so."""
        base = self.manifest.base_judgement
        return (base and base.assumptions) or self.manifest.assumptions

    @property
    def shows_a_subject(self) -> bool:
        """Whether its judge took any of the photos to show a subject, and not a style."""
        return "subject" in self.assumptions.likeness_of.values()

    @property
    def idle_keys(self) -> dict[str, str]:
        """The keys of `train` that can change nothing for these photos, each with the reason."""
        shows_only_styles = set(self.assumptions.likeness_of.values()) == {"style"}
        return {"background": "a style is learned from the whole of each photo"} if shows_only_styles else {}

    @property
    def ends_by_itself(self) -> bool:
        """Whether its search stops once nothing is left to gain, and not at a number of trials."""
        return self.manifest.settings["search"]["trials"] == AUTO and bool(self.manifest.space)

    @property
    def may_search_on(self) -> bool:
        """Whether its search ends by itself, and has yet to."""
        ending = self.manifest.ending
        was_stopped_afterwards = ending is not None and len(self.searched) == self.manifest.planned_trials
        return self.ends_by_itself and ending not in ENDS_OF_A_SEARCH and not was_stopped_afterwards

    @property
    def trials_to_search(self) -> int:
        """How many trials the search will have had in the end, at most."""
        if self.manifest.ending in ENDS_OF_A_SEARCH:
            return len(self.searched)
        return max(len(self.searched), self.manifest.planned_trials)

    @property
    def is_over(self) -> bool:
        """Whether the search has had all its trials, and no trial is unfinished."""
        unfinished = any(record.status in UNFINISHED for record in self.records.values())
        return len(self.searched) == self.trials_to_search and not unfinished and not self.may_search_on

    @property
    def varied_keys(self) -> list[str]:
        """The `train` keys in the space, and any that differ between trials from before an edit."""
        recipes = [record.recipe for record in self.searched]
        keys = [
            key
            for key in Recipe.model_fields
            if any(getattr(recipe, key) != getattr(recipes[0], key) for recipe in recipes)
        ]
        if all(recipe.lora_alpha == recipe.lora_rank for recipe in recipes):
            keys = [key for key in keys if key != "lora_alpha"]
        return list(dict.fromkeys([*extremes(self.manifest.search_space), *keys]))

    def file_name(self, source: Source) -> str:
        """The name of a ranked file, with as much of its path as tells it from the others."""
        [name] = self.file_names([source])
        return name

    def file_names(self, sources: Sequence[Source]) -> list[str]:
        """The `file_name` of each, with one pass over the records for all of them."""
        all_sources = [record.source for record in self.records.values() if record.source]
        is_any_ranked = any(not source.moment for source in sources)
        shared_folder = os.path.commonpath([Path(each.path).parent for each in all_sources]) if is_any_ranked else ""
        names = []
        for source in sources:
            if source.moment:  # whose files all lie in one folder
                name = Path(source.path).name or f"{source.moment} (no weights)"
            else:
                name = str(Path(source.path).relative_to(shared_folder))
            names.append(f"{name} (since overwritten)" if source.is_overwritten else name)
        return names

    def weights(self, record: Record) -> Path:
        """The file of the weights that an export of a trial holds, on this machine."""
        return self.store.file(record.weights.file)

    def has_weights(self, record: Record) -> bool:
        """Whether those weights are there, and whole."""
        return is_whole_tensor_file(self.weights(record))

    def samples(self, record: Record | None, judgement: Judgement | None = None) -> list[Path]:
        """The pictures of a trial's final judgement, or of another, or with no record the base model's.

        It gives all of them or none, so that each stays under its prompt.
        """
        paths = self._sample_paths(record, judgement)
        return paths if all(map(is_whole_picture, paths)) else []

    def photos(self) -> list[Path]:
        """The stored copies of the training photos. The first few are whole, and the others thumbnails."""
        return list(filter(is_whole_picture, self._photo_paths()))

    def starting_picture(self, number: int) -> Path | None:
        """What a sample was drawn from, if the model starts from a picture."""
        name = f"{BASE}/{STARTS_FOLDER}/{file_name(number, 1)}"
        return self.store.file(name) if self.store.exists(name) and is_whole_picture(self.store.file(name)) else None

    def subjects_found(self) -> list[Path]:
        """The same photos, with all in shade but what the judge took for their subject."""
        return list(filter(is_whole_picture, self._photo_paths(SUBJECT_FOLDER)))

    def damaged_pictures(self) -> list[Path]:
        """The pictures that a report should show, and can't."""
        samples = [path for record in (None, *self.records.values()) for path in self._sample_paths(record)]
        photos = [*self._photo_paths(), *self._photo_paths(SUBJECT_FOLDER)]
        return [path for path in (*samples, *photos) if not is_whole_picture(path)]

    def save(self, record: Record) -> None:
        """Writes a record, in the place of that trial's earlier one."""
        write_stored(self.store, f"{record.folder}/{RECORD}", record.model_dump_json())
        self.records[record.trial] = record
        self.manifest.next_trial = max(self.manifest.next_trial, record.trial + 1)
        self.revision += 1

    def note_final_judgements(self, counted: dict[int, Record]) -> None:
        """Gives each record the choice and the final judgement that it has among these, or none."""
        for record in list(self.records.values()):
            wanted = counted.get(record.trial, record.before_the_final())
            if (wanted.chosen, wanted.final) != (record.chosen, record.final):
                self.save(record.model_copy(update={"chosen": wanted.chosen, "final": wanted.final}))

    def challenge_the_winner(self) -> None:
        """Has the last verdict's winner defend its place. Call it before a new trial or file can take that."""
        if winner := self.manifest.last_winner:
            self.manifest.defender, self.manifest.last_winner = winner, None
            self.save_manifest()
            self.revision += 1

    def replace_protected(self, change: Callable[[Candidate], Candidate | None]) -> None:
        """Puts another candidate, or none, in the place of each that is protected."""
        manifest, pick = self.manifest, self.votes.pick
        winners = [change(winner) if winner else None for winner in (manifest.last_winner, manifest.defender)]
        if winners != [manifest.last_winner, manifest.defender]:
            manifest.last_winner, manifest.defender = winners
            self.save_manifest()
            self.revision += 1
        if pick and (changed := change(pick)) != pick:
            self.votes.pick = pick.model_copy(update={"weights": changed.weights}) if changed else None
            self.save_votes()

    def hold_the_protected_weights_of(self, trial: int) -> None:
        """Copies any of a trial's protected weights to where its training can't change them."""
        self.replace_protected(lambda each: each.held(self.store) if each.weights.trial == trial else each)

    def release_unneeded_weights(self) -> None:
        """Deletes the held copies that are no longer needed."""
        chosen = [record.chosen for record in self.records.values() if record.chosen]
        release_all_but(self.store, (candidate.weights for candidate in (*self.protected, *chosen)))

    def save_manifest(self) -> None:
        """Writes the manifest as it stands."""
        write_stored(self.store, MANIFEST, self.manifest.model_dump_json(indent=1))

    def save_votes(self) -> None:
        """Writes the votes as they stand."""
        write_stored(self.store, VOTES, self.votes.model_dump_json(indent=1))
        self.revision += 1

    def _sample_paths(self, record: Record | None, judgement: Judgement | None = None) -> list[Path]:
        judgement = judgement or (record.final if record else self.manifest.base_judgement)
        if judgement is None:
            return []
        folder = f"{record.folder if record else BASE}/{judgement.samples}"
        numbers = range(len(self.manifest.sample_prompts))
        return [self.store.file(f"{folder}/{file_name(number, self.manifest.sample_frames)}") for number in numbers]

    def _photo_paths(self, folder: str = PHOTOS_FOLDER) -> list[Path]:
        names = [name for name in self.store.find(f"{BASE}/{folder}/[0-9][0-9]*.*") if Path(name).stem.isdecimal()]
        return [self.store.file(name) for name in sorted(names, key=lambda name: int(Path(name).stem))]
