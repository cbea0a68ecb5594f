"""A trial's record, which is the truth. The CSV, MLflow, the report and the search's state all derive from these."""

import math
from collections.abc import Iterator
from typing import Any

from search.planning.final_round import FINAL_ROUND
from search.store.backup_copies import DamagedError, read_stored
from search.store.files import BEST_RECIPE, BEST_SOURCE, PREVIOUS, TRIALS, Store, trial_folder
from search.store.migrations import migrated_record
from trainable.config import Recipe
from trainable.formats.migrations import FORMAT_VERSION
from trainable.messages import SCORED, Evaluation, Judgement, Progress, TrainJob, checkpoint_prefix

RECORD = "record.json"


class Record(Progress):
    """All that is known of one trial: its recipe, its progress, and each round in which its weights were judged."""

    format_version: int = FORMAT_VERSION
    trial: int
    recipe: Recipe
    file: str | None = None  # that it stands for in a ranking, where `recipe` only says how its weights are attached
    file_digest: str | None = None  # of those weights
    is_overwritten: bool = False  # whether that file has since been given others
    repeat_of: int | None = None
    retries: int = 0
    is_retrained: bool = False  # since its files were lost
    length: int | None = None  # the images at which it ends, unless those are the budget's
    trained_on_from: int | None = None  # the images at which it had ended, if it was then taken up again as the leader
    final: Judgement | None = None  # of the checkpoint and strength to export, over all its heats in the final round
    not_judged: str = ""  # why the latest run couldn't judge its kept weights

    @property
    def folder(self) -> str:
        """Its folder, within the sweep's."""
        return trial_folder(self.trial)

    @property
    def weights(self) -> str:
        """The file of the weights that stand for it, within the sweep's folder."""
        return self.weights_at(self.chosen_images)

    def weights_at(self, images: int) -> str:
        """The file of the kept weights, or of the second-best checkpoint's, within the sweep's folder."""
        prefix = checkpoint_prefix(None if images == self.kept_images else images)
        return f"{self.folder}/{prefix}{self.recipe.method_spec.weights_file}"

    @property
    def chosen_images(self) -> int:
        """The images at the checkpoint that stands for it: the final round's choice, or else the kept one."""
        return self.final.images if self.final else self.kept_images

    @property
    def best(self) -> Evaluation | None:
        """The evaluation of the checkpoint that stands for it."""
        return next((evaluation for evaluation in self.evaluations if evaluation.images == self.chosen_images), None)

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
        """The score of its kept weights. One that diverged or failed has none, whatever it scored on the way."""
        return self.best.score if self.best and self.status in SCORED else None

    @property
    def judgement(self) -> Judgement | None:
        """The judgement that stands for its kept weights: the final round's, or else their checkpoint's."""
        if self.status not in SCORED:
            return None
        return self.final or self.judgements.get(self.kept_images)

    @property
    def value(self) -> float | None:
        """Its result in the terms of the objective that decides: a score, or a quality."""
        if self.loss_decides:
            return self.score
        return self.judgement.quality if self.judgement else None

    @property
    def is_new_to_the_judge(self) -> bool:
        """Whether it has kept weights that the present judge hasn't seen."""
        has_weights = self.score is not None or self.file_digest is not None
        return has_weights and self.value is None

    @property
    def settings(self) -> dict[str, Any]:
        """What is known of how it was trained: its whole recipe, or what a ranked file's weights show."""
        if self.file is None:
            return self.recipe.model_dump()
        shown_by_weights = {"lora_rank", "lora_variant", "train_text_encoder"} if self.file_digest else set()
        return self.recipe.model_dump(include=shown_by_weights)

    @property
    def values(self) -> dict[int, float | None]:
        """Each checkpoint's score or quality, by images."""
        if self.loss_decides:
            return {evaluation.images: evaluation.score for evaluation in self.evaluations}
        return {images: judgement.quality for images, judgement in self.judgements.items()}

    @property
    def cost(self) -> float:
        """Its standing under either objective: lower is better, and a trial with no result is last."""
        if self.loss_decides:
            return math.inf if self.score is None else self.score
        return self.judgement.cost if self.judgement else math.inf

    @property
    def strength(self) -> float:
        """The strength at which its weights are exported."""
        return self.final.strength if self.final else 1.0

    @property
    def picture_measures(self) -> dict[str, float | None]:
        """The table's columns about its pictures. One that wasn't measured is None."""
        judgement = self.judgement or Judgement()
        return {
            "quality": judgement.quality,
            "likeness": judgement.likeness,
            "prompt_following": judgement.prompt_following,
            "strength": None if judgement.quality is None else judgement.strength,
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
        return self.model_copy(update={"rounds": rounds, "final": self.final if rounds == self.rounds else None})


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
    has_any = any(record.evaluations or record.file_digest or record.status == "diverged" for record in records)
    return has_any or bool(damage)
