"""One trial: train, watch for divergence, score at each checkpoint, and keep the best weights."""

import math
import time
from collections.abc import Generator
from statistics import fmean
from typing import Any

from PIL.Image import Image

from trainable.evaluation.samples import save_pictures
from trainable.evaluation.score import score
from trainable.formats.tensor_files import save_tensors
from trainable.messages import CHECKPOINT_FILE, SAMPLES_FOLDER, CurvePoint, Evaluation, Progress, Train
from trainable.methods import Adapter
from trainable.optim.schedules import rate_factor
from trainable.training.checkpoint import restore_checkpoint, save_checkpoint
from trainable.training.divergence import Alarm, Detector
from trainable.training.step import Turn
from trainable.training.trainer import Step, Trainer
from trainable.training.warm_model import Reference, WarmModel

_CURVE_POINTS = 200


def run_trial(warm: WarmModel, job: Train) -> Generator[Turn | Progress, Any, None]:
    """Yields a turn for each step, and is sent that `Step`, so that whoever runs it may step other trials with it.

    It yields its progress at each checkpoint, starting from the last one on disk. Closing it frees the model.
    """
    reference = warm.reference(job.recipe)
    with warm.training(job.recipe) as (adapter, trainer):
        trial = _Trial(warm, job, adapter, trainer, reference)
        budget = warm.setup.budget
        if (job.folder / CHECKPOINT_FILE).exists():
            trial.detector, trial.progress = restore_checkpoint(job.folder / CHECKPOINT_FILE, trainer)
            if trial.progress.status == "completed" and trial.progress.images_seen < budget.max_images:
                trial.progress.status, trial.progress.reason = "running", ""  # the budget was raised
            yield trial.progress.model_copy(deep=True)  # the driver may have died before it heard of this one
        for checkpoint in budget.checkpoints:
            if checkpoint > trial.progress.images_seen and trial.progress.status == "running":
                yield from trial.advance(checkpoint)
                yield trial.progress.model_copy(deep=True)


class _Trial:
    def __init__(
        self,
        warm: WarmModel,
        job: Train,
        adapter: Adapter,
        trainer: Trainer,
        reference: Reference,
    ) -> None:
        self.warm, self.adapter, self.trainer = warm, adapter, trainer
        self.reference = reference
        self.recipe, self.folder, self.max_images = job.recipe, job.folder, warm.setup.budget.max_images
        self.detector = Detector(job.recipe.batch_size)
        base = warm.objective.base.quality
        self.progress = Progress(base_losses=reference.held_out.tolist(), base_quality=base.mean if base else 0)
        self.adapter_off, self.pictures = warm.adapter_off(adapter), list[Image]()

    def advance(self, checkpoint: int) -> Generator[Turn, Step, None]:
        alarm = yield from self._train(checkpoint)
        progress, trained = self.progress, time.perf_counter()
        with self.trainer.evaluating():
            alarm = alarm or self._validate()
        progress.validation_seconds += (seconds := time.perf_counter() - trained)
        progress.seconds += seconds
        if alarm:
            progress.status, progress.reason = "diverged", alarm.reason(f"at {progress.images_seen:,} images")
            return
        if checkpoint == self.max_images:
            progress.status, progress.reason = "completed", self._overfitting_note()
        if self.warm.accelerator.is_main_process:
            if progress.best is progress.evaluations[-1]:
                with self.trainer.evaluating():
                    save_tensors(self.folder / self.recipe.method_spec.weights_file, self.adapter.export())
                save_pictures(self.pictures, self.folder / SAMPLES_FOLDER)
            save_checkpoint(self.folder / CHECKPOINT_FILE, self.trainer, self.detector, progress)

    def _train(self, checkpoint: int) -> Generator[Turn, Step, Alarm | None]:
        progress, unplotted = self.progress, []
        while progress.images_seen < checkpoint:
            # A step never crosses a checkpoint, so all trials are compared at exactly the same images.
            examples = range(progress.images_seen, min(progress.images_seen + self.recipe.batch_size, checkpoint))
            step = yield Turn(self.trainer, examples, rate_factor(self.recipe, examples, self.max_images))
            relative_loss = (
                self.reference.curve.relative(step.losses, step.levels) if math.isfinite(step.loss) else step.loss
            )
            alarm = self.detector.observe(relative_loss, step.grad_norm, step.skipped, step.first_update)
            progress.images_seen, progress.seconds = examples.stop, progress.seconds + step.seconds
            unplotted.append(step)
            point_is_due = len(unplotted) * len(examples) * _CURVE_POINTS >= self.max_images
            if alarm or point_is_due or examples.stop == checkpoint:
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
        images, losses = self.progress.images_seen, self.warm.validate(self.recipe)
        result = score(losses, self.reference.held_out)
        if math.isfinite(result):
            self.pictures, quality = self.warm.objective.look(self.adapter_off)
            self.warm.model.enter("training")
            self.progress.evaluations.append(
                Evaluation(images=images, score=result, val_loss=losses.mean(), losses=losses.tolist(), quality=quality)
            )
        return self.detector.observe_score(result / self.reference.first_score, final=images == self.max_images)

    def _overfitting_note(self) -> str:
        best, last = self.progress.best, self.progress.evaluations[-1]
        if best is None or self.progress.cost_of(last) < 1.01 * self.progress.cost_of(best) or best is last:
            return ""
        return (
            f"Its {'quality' if best.quality else 'score'} was best at {best.images:,} images and worse after: "
            "it overfitted, or its rate is too high to settle. That checkpoint is the one kept."
        )
