"""One trial: train, watch for divergence, score at each checkpoint, and keep the best weights."""

import math
import time
from collections.abc import Generator
from statistics import fmean
from typing import Any

from trainable.data.media import Medium, save_media
from trainable.evaluation.score import has_lost_its_gain, score
from trainable.formats.files import file_digest
from trainable.formats.tensor_files import save_tensors
from trainable.messages import (
    CHECKPOINT_FILE,
    SAMPLES_FOLDER,
    CurvePoint,
    Evaluation,
    Judgement,
    Progress,
    TrainJob,
    checkpoint_prefix,
    round_of_the_start,
)
from trainable.methods import Adapter
from trainable.optim.schedules import rate_factor
from trainable.training.checkpoint import restore_checkpoint, save_checkpoint
from trainable.training.divergence import Alarm, Detector
from trainable.training.step import Step
from trainable.training.trainer import StepRequest, Trainer
from trainable.training.warm_model import Reference, WarmModel

_CURVE_POINTS = 200


def run_trial(warm: WarmModel, job: TrainJob) -> Generator[StepRequest | Progress, Any, None]:
    """Yields a request for each step, and is sent that `Step`, so that whoever runs it may step other trials with it.

    It yields its progress at each checkpoint, starting from the last one on disk. Closing it frees the model.
    """
    reference = warm.reference(job.recipe)
    with warm.training(job.recipe) as (adapter, trainer):
        trial = _Trial(warm, job, adapter, trainer, reference)
        if (job.folder / CHECKPOINT_FILE).exists():
            trial.resume(job.kept)
            yield trial.progress.model_copy(deep=True)  # the driver may have died before it heard of this one
        for images in warm.setup.budget.checkpoints_to(trial.length):
            if images > trial.progress.images_seen and trial.progress.status == "running":
                yield from trial.advance_to(images)
                yield trial.progress.model_copy(deep=True)


class _Trial:
    """A trial's state between its checkpoints."""

    def __init__(
        self, warm: WarmModel, job: TrainJob, adapter: Adapter, trainer: Trainer, reference: Reference
    ) -> None:
        self.warm, self.adapter, self.trainer, self.reference = warm, adapter, trainer, reference
        self.recipe, self.folder = job.recipe, job.folder
        self.max_images = warm.setup.budget.max_images  # which the rate's schedule follows
        self.length = job.length or self.max_images
        self.judging = warm.setup.judging
        self.detector = Detector(job.recipe.batch_size)
        self.progress = Progress(base_losses=reference.held_out.tolist(), first_score=reference.first_score)
        if self.judging:
            self.progress.checkpoint_round = self.judging.name
            if reference.of_the_start:
                self.progress.rounds[round_of_the_start(self.judging.name)] = [reference.of_the_start]
        self.pictures: list[Medium] = []  # of the latest checkpoint

    def resume(self, kept: Judgement | None) -> None:
        """Goes back to the checkpoint on disk. `kept` is the present judge's view of the best weights so far."""
        self.detector, self.progress = restore_checkpoint(self.folder / CHECKPOINT_FILE, self.trainer)
        progress = self.progress
        if progress.status == "completed" and progress.images_seen < self.length:  # it is to train on
            progress.status, progress.reason = "running", ""
        if self.judging and progress.checkpoint_round != self.judging.name:
            progress.checkpoint_round, progress.rounds = self.judging.name, {}
            if kept:
                progress.rounds[self.judging.name] = [kept.model_copy(update={"images": progress.kept_images})]

    def advance_to(self, images: int) -> Generator[StepRequest, Step, None]:
        """Trains up to a checkpoint, scores it, and saves it."""
        progress = self.progress
        alarm = yield from self._train_to(images)
        if alarm is None:
            alarm = self._validate()
        if alarm:
            progress.status, progress.reason = "diverged", alarm.reason(f"at {progress.images_seen:,} images")
            return
        if not self.warm.accelerator.is_main_process:  # which alone judges and saves
            progress.status = "completed" if images == self.length else "running"
            return
        if progress.costs[images] < progress.costs.get(progress.kept_images, math.inf):
            self._keep_weights()
        if self.judging and not self.recipe.method_spec.whole_model:
            self._save_weights(checkpoint_prefix(images))
            progress.keep_the_best_two_and_the_latest()
        else:
            progress.saved = {progress.kept_images: progress.saved[progress.kept_images]}
        if images == self.length:
            progress.status, progress.reason = "completed", self._overfitting_note()
        save_checkpoint(self.folder / CHECKPOINT_FILE, self.trainer, self.detector, progress)

    def _train_to(self, images: int) -> Generator[StepRequest, Step, Alarm | None]:
        progress, unplotted = self.progress, []
        while progress.images_seen < images:
            # A step never crosses a checkpoint, so all trials are compared at exactly the same images.
            examples = range(progress.images_seen, min(progress.images_seen + self.recipe.batch_size, images))
            step = yield StepRequest(self.trainer, examples, rate_factor(self.recipe, examples, self.max_images))
            relative_loss = step.loss
            if math.isfinite(step.loss):
                relative_loss = self.reference.curve.relative(step.losses, step.levels)
            alarm = self.detector.observe(relative_loss, step.grad_norm, step.skipped, step.first_update)
            progress.images_seen = examples.stop
            progress.seconds += step.seconds
            unplotted.append(step)
            point_is_due = len(unplotted) * len(examples) * _CURVE_POINTS >= self.max_images
            if alarm or point_is_due or examples.stop == images:
                self._plot(unplotted)
                unplotted = []
            if alarm:
                return alarm
        return None

    def _plot(self, steps: list[Step]) -> None:
        if finite := [step for step in steps if math.isfinite(step.loss + step.grad_norm)]:
            point = CurvePoint(
                images=self.progress.images_seen,
                train_loss=fmean(step.loss for step in finite),
                grad_norm=fmean(step.grad_norm for step in finite),
                learning_rate=finite[-1].learning_rate,
            )
            self.progress.curve.append(point)

    def _validate(self) -> Alarm | None:
        progress, started = self.progress, time.perf_counter()
        with self.trainer.evaluating():
            losses = self.warm.validate(self.recipe)
            result = score(losses, self.reference.held_out)
            if math.isfinite(result):
                progress.evaluations.append(
                    Evaluation(
                        images=progress.images_seen, score=result, val_loss=losses.mean(), losses=losses.tolist()
                    )
                )
                self._judge_pictures()
        seconds = time.perf_counter() - started
        progress.validation_seconds += seconds
        progress.seconds += seconds
        is_last = progress.images_seen == self.length
        return self.detector.observe_score(result / self.reference.first_score, is_last)

    def _judge_pictures(self) -> None:
        if self.judging and self.warm.accelerator.is_main_process:
            judged = self.warm.judge_in_training(self.judging, self.recipe, self.adapter)
            self.pictures, judgement = judged
            judgement.images = self.progress.images_seen
            self.progress.rounds.setdefault(self.judging.name, []).append(judgement)

    def _keep_weights(self) -> None:
        self.progress.kept_images = self.progress.images_seen
        self._save_weights(prefix="")
        save_media(self.pictures, self.folder / SAMPLES_FOLDER)

    def _save_weights(self, prefix: str) -> None:
        path = self.folder / f"{prefix}{self.recipe.method_spec.weights_file}"
        with self.trainer.evaluating():
            save_tensors(path, self.adapter.export())
        if self.progress.images_seen not in self.progress.saved:  # a second copy has the first one's digest
            self.progress.saved[self.progress.images_seen] = file_digest(path)

    def _overfitting_note(self) -> str:
        progress = self.progress
        if progress.kept_images == progress.images_seen or not has_lost_its_gain(list(progress.costs.values())):
            return ""
        return (
            f"Its {progress.objective.measure} was best at {progress.kept_images:,} images and worse "
            "after: it overfitted, or its rate is too high to settle. That checkpoint is the one kept."
        )
