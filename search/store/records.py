"""A trial's record, which is the truth. The CSV, MLflow, the report and the search's state all derive from these."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from search.planning.final_round import FINAL_ROUND
from search.store.backup_copies import DamagedError, read_stored
from search.store.files import BEST_RECIPE, BEST_SOURCE, PREVIOUS, TRIALS, Store, trial_folder
from search.store.migrations import migrated_record
from search.store.weights import Candidate, Weights
from trainable.config import Recipe
from trainable.formats.migrations import FORMAT_VERSION
from trainable.messages import SCORED, Evaluation, Judgement, Progress, TrainJob, checkpoint_prefix, round_of_the_start

RECORD = "record.json"


class Moment(BaseModel):
    """Where in a watched run a checkpoint lies."""

    unit: str  # step or epoch
    number: int
    first_sample: str  # that file's name, which holds its time, and so tells it from a later run's
    is_abandoned: bool = False  # whether the run has since been started again, from before this point

    def __str__(self) -> str:
        return f"{self.unit} {self.number:,}"


class Source(BaseModel):
    """The user's file that a trial of a ranking stands for."""

    path: str  # empty for a watched checkpoint whose weights were never seen
    is_overwritten: bool = False  # whether that has since been given other weights
    moment: Moment | None = None  # of a watched checkpoint

    @property
    def is_still_there(self) -> bool:
        """Whether its file is on this machine, and hasn't been given other weights."""
        return Path(self.path).is_file() and not self.is_overwritten


class Record(Progress):
    """All that is known of one trial: its recipe, its progress, and each round in which its weights were judged.

    Its `score`, `value` and `cost` are its best checkpoint's, as the search measured every trial alike. What the final
    round measured is in `final` alone.
    """

    format_version: int = FORMAT_VERSION
    trial: int
    recipe: Recipe  # in a ranking, it only says how the weights are attached
    source: Source | None = None
    repeat_of: int | None = None
    retries: int = 0
    is_retrained: bool = False  # since its files were lost
    length: int | None = None  # the images at which it ends, unless those are the budget's
    trained_on_from: int | None = None  # the images at which it had ended, if it was then taken up again as the leader
    chosen: Candidate | None = None  # to export, by the final round or by a person
    final: Judgement | None = None  # of that, over all its heats in the final round
    not_judged: str = ""  # why the latest run went on without a judgement of it

    @property
    def folder(self) -> str:
        """Its folder, within the sweep's."""
        return trial_folder(self.trial)

    @property
    def moment(self) -> Moment | None:
        """Where it lies in its run, if it is a watched checkpoint."""
        return self.source.moment if self.source else None

    @property
    def best_images(self) -> int:
        """The images at its best saved checkpoint. That is the kept one, unless another judge has seen them since."""
        costs = self.costs
        judged = [images for images in (self.kept_images, *self.saved) if images in costs]
        return min(judged, key=costs.__getitem__, default=self.kept_images)

    @property
    def best(self) -> Evaluation | None:
        """The evaluation of that checkpoint."""
        best_images = self.best_images
        return next((evaluation for evaluation in self.evaluations if evaluation.images == best_images), None)

    @property
    def candidate(self) -> Candidate:
        """What an export of it holds: whatever was chosen, or else its best checkpoint at full strength."""
        return self.chosen or Candidate(weights=self.weights_at(self.best_images))

    @property
    def weights(self) -> Weights:
        """The weights that an export of it holds."""
        return self.candidate.weights

    @property
    def strength(self) -> float:
        """The strength at which those are exported."""
        return self.candidate.strength

    def weights_at(self, images: int) -> Weights:
        """Its own copy of a checkpoint's weights."""
        return Weights(
            file=f"{self.folder}/{self.prefix_of(images)}{self.recipe.method_spec.weights_file}",
            digest=self.saved.get(images, ""),
            trial=self.trial,
            images=images,
            is_foreign=self.is_foreign or self.source is not None,
        )

    def prefix_of(self, images: int) -> str:
        """Where a checkpoint's weights and pictures are, within its folder."""
        return checkpoint_prefix(None if images == self.kept_images else images)

    @property
    def may_be_pruned(self) -> bool:
        """Whether a scheduler may stop it. It may not stop the baseline, a repeat, or a trial that has ended before."""
        return self.trial != 0 and self.repeat_of is None and not self.is_retrained and not self.trained_on_from

    @property
    def is_training_on(self) -> bool:
        """Whether it has come as far as it had when it first ended, and was taken up again."""
        return self.trained_on_from is not None and self.images_seen >= self.trained_on_from

    @property
    def score(self) -> float | None:
        """The score of its best checkpoint. One that diverged or failed has none, whatever it scored on the way."""
        return self.best.score if self.best and self.status in SCORED else None

    @property
    def judgement(self) -> Judgement | None:
        """The judgement of its best checkpoint, on the pictures that every checkpoint draws."""
        return self.judgements.get(self.best_images) if self.status in SCORED else None

    @property
    def base_quality(self) -> float:
        """The base model's quality under the judge of its checkpoints."""
        return next((judgement.base_quality for judgement in self.judgements.values()), 0.0)

    @property
    def values(self) -> dict[int, float | None]:
        """Each checkpoint's score or quality, by images."""
        if self.objective.by_pictures:
            return {images: judgement.quality for images, judgement in self.judgements.items()}
        return {**self.scores}

    @property
    def value(self) -> float | None:
        """Its result in the search: its best checkpoint's score or quality."""
        return self.values.get(self.best_images) if self.status in SCORED else None

    @property
    def cost(self) -> float:
        """Its standing in the search: lower is better, and a trial with no result is last."""
        return self.costs.get(self.best_images, math.inf) if self.status in SCORED else math.inf

    @property
    def cost_of_its_start(self) -> float | None:
        """That of the LoRA that it went on from, measured as its checkpoints were, if the present judge saw it."""
        if self.recipe.start_from is None:
            return None
        if self.checkpoint_round is None:
            return self.first_score
        judged = self.rounds.get(round_of_the_start(self.checkpoint_round))
        return judged[0].cost if judged else None

    @property
    def is_new_to_the_judge(self) -> bool:
        """Whether it has saved weights, and the present judge has seen none of them."""
        return bool(self.saved) and self.status in SCORED and self.value is None

    @property
    def settings(self) -> dict[str, Any]:
        """What is known of how it was trained: its whole recipe, or what a ranked file's weights show."""
        if self.source is None:
            return self.recipe.model_dump()
        shown_by_weights = (
            {"lora_rank", "lora_variant", "train_text_encoder"} if self.saved and not self.moment else set()
        )
        return self.recipe.model_dump(include=shown_by_weights)

    @property
    def shown_judgement(self) -> Judgement:
        """The judgement whose measures the tables give: its best checkpoint's, or under the loss, its samples'."""
        return (self.judgement if self.objective.by_pictures else self.final) or Judgement()

    @property
    def picture_measures(self) -> dict[str, float | None]:
        """The table's columns about its pictures. One that wasn't measured is None."""
        judgement = self.shown_judgement
        return {
            "quality": judgement.quality,
            "likeness": judgement.likeness,
            "prompt_following": judgement.prompt_following,
            "strength": None if judgement.quality is None else self.strength,
        }

    def job(self, store: Store) -> TrainJob:
        """The job that takes this trial to its next checkpoint."""
        return TrainJob(self.recipe, store.path(self.folder), self.judgements.get(self.kept_images), self.length)

    def after(self, progress: Progress) -> "Record":
        """The record once a worker has reported this. Rounds that the worker knows nothing of stay."""
        return self.model_copy(update=dict(progress) | {"rounds": self.rounds | progress.rounds})

    def completed_here(self, reason: str) -> "Record":
        """The record of a trial that ends at the checkpoint it is at, with nothing more to train."""
        return self.model_copy(update={"status": "completed", "length": self.images_seen, "reason": reason})

    def without_final_rounds(self, but: str | None = None) -> "Record":
        """The record with no final round, or with none but those of this name."""
        rounds = {
            name: judgements
            for name, judgements in self.rounds.items()
            if not name.startswith(FINAL_ROUND) or (but and name.startswith(but))
        }
        return self if rounds == self.rounds else self.before_the_final().model_copy(update={"rounds": rounds})

    def before_the_final(self) -> "Record":
        """The record as the search left it, with nothing chosen of it."""
        return self.model_copy(update={"chosen": None, "final": None}) if self.chosen else self


def base_quality_in(records: Iterable[Record]) -> float:
    """The base model's quality under the judge of these trials, which is 0 but under a user's own."""
    return next((record.base_quality for record in records if record.judgements), 0.0)


def read_record(store: Store, trial: int) -> Record:
    """One trial's record, from its spare copy if need be."""
    return read_stored(Record, migrated_record, store, f"{trial_folder(trial)}/{RECORD}")


def read_records(store: Store, damage: dict[str, str]) -> Iterator[Record]:
    """Every record that can be read. What to say of any other goes into `damage`, under its folder's name."""
    for folder in sorted({name.rpartition("/")[0] for name in store.find(f"{TRIALS}/[0-9]*/[!.]*")}):
        try:
            if folder.rpartition("/")[2].isdecimal():  # not a user's copy beside it
                yield read_stored(Record, migrated_record, store, f"{folder}/{RECORD}", damage)
        except DamagedError:
            path = store.path(f"{folder}/{RECORD}")
            damage[folder] = (
                f"{path} is damaged or gone, so that trial is left out. Running the sweep again replaces it."
            )


def has_results(store: Store) -> bool:
    """Whether any trial has weights or has diverged, or may have. A winner in best/ shows that too."""
    if any(store.exists(name) or store.exists(f"{PREVIOUS}/{name}") for name in (BEST_RECIPE, BEST_SOURCE)):
        return True
    damage: dict[str, str] = {}
    records = read_records(store, damage)
    has_any = any(each.evaluations or each.saved or each.rounds or each.status == "diverged" for each in records)
    return has_any or bool(damage)
