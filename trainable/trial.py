"""One trial: train, watch for divergence, score at each checkpoint, and keep the best weights."""

import math
import time
from collections.abc import Callable, Generator
from statistics import fmean

from trainable.bench import Bench, Reference
from trainable.checkpoint import restore_checkpoint, save_checkpoint
from trainable.divergence import Detector, Verdict
from trainable.events import CurvePoint, Evaluation, Progress
from trainable.jobs import CHECKPOINT_FILE, Train
from trainable.methods import WEIGHT_FILES, Adapter
from trainable.optim.schedules import rate_factor
from trainable.score import score
from trainable.tensor_files import save_tensors
from trainable.trainer import Step, Trainer

_CURVE_POINTS = 200


def run_trial(bench: Bench, job: Train, on_step: Callable[[int], None]) -> Generator[Progress, None, None]:
    """Yields at each checkpoint, starting from the last one on disk. Closing it stops the trial and frees the model."""
    with bench.training(job.recipe) as (adapter, trainer):
        trial = _Trial(bench, job, adapter, trainer, bench.reference(job.recipe), on_step)
        budget = bench.setup.budget
        if (job.folder / CHECKPOINT_FILE).exists():
            trial.detector, trial.progress = restore_checkpoint(job.folder / CHECKPOINT_FILE, trainer)
            if trial.progress.status == "completed" and trial.progress.images_seen < budget.max_images:
                trial.progress.status, trial.progress.reason = "running", ""  # the budget was raised
            yield trial.progress.model_copy(deep=True)  # the driver may have died before it heard of this one
        for checkpoint in budget.checkpoints:
            if checkpoint > trial.progress.images_seen and trial.progress.status == "running":
                trial.advance(checkpoint)
                yield trial.progress.model_copy(deep=True)


class _Trial:
    def __init__(
        self,
        bench: Bench,
        job: Train,
        adapter: Adapter,
        trainer: Trainer,
        reference: Reference,
        on_step: Callable[[int], None],
    ) -> None:
        self.bench, self.adapter, self.trainer = bench, adapter, trainer
        self.reference, self.on_step = reference, on_step
        self.recipe, self.folder, self.max_images = job.recipe, job.folder, bench.setup.budget.max_images
        self.detector = Detector(job.recipe.batch_size)
        self.progress = Progress(base_losses=reference.held_out.tolist())

    def advance(self, checkpoint: int) -> None:
        progress, started = self.progress, time.perf_counter()
        verdict = self._train(checkpoint)
        trained = time.perf_counter()
        verdict = verdict or self._validate()
        progress.validation_seconds += time.perf_counter() - trained
        progress.seconds += time.perf_counter() - started
        if verdict:
            progress.status, progress.reason = "diverged", verdict.reason(f"at {progress.images_seen:,} images")
            return
        if checkpoint == self.max_images:
            progress.status, progress.reason = "completed", self._overfitting_note()
        if self.bench.accelerator.is_main_process:
            if progress.best is progress.evaluations[-1]:
                save_tensors(self.folder / WEIGHT_FILES[self.recipe.method], self.adapter.export())
            save_checkpoint(self.folder / CHECKPOINT_FILE, self.trainer, self.detector, progress)

    def _train(self, checkpoint: int) -> Verdict | None:
        progress, unplotted = self.progress, []
        while progress.images_seen < checkpoint:
            # A step never crosses a checkpoint, so all trials are compared at exactly the same images.
            examples = range(progress.images_seen, min(progress.images_seen + self.recipe.batch_size, checkpoint))
            step = self.trainer.step(examples, rate_factor(self.recipe, examples, self.max_images))
            relative_loss = (
                self.reference.curve.relative(step.losses, step.levels) if math.isfinite(step.loss) else step.loss
            )
            verdict = self.detector.observe(relative_loss, step.grad_norm, step.skipped, step.first_update)
            progress.images_seen = examples.stop
            unplotted.append(step)
            point_is_due = len(unplotted) * len(examples) * _CURVE_POINTS >= self.max_images
            if verdict or point_is_due or examples.stop == checkpoint:
                self._plot(unplotted)
                unplotted = []
            self.on_step(examples.stop)
            if verdict:
                return verdict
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

    def _validate(self) -> Verdict | None:
        images, losses = self.progress.images_seen, self.bench.validate(self.recipe)
        result = score(losses, self.reference.held_out)
        if math.isfinite(result):
            self.progress.evaluations.append(
                Evaluation(images=images, score=result, val_loss=losses.mean(), losses=losses.tolist())
            )
        return self.detector.observe_score(result, final=images == self.max_images)

    def _overfitting_note(self) -> str:
        best, last = self.progress.best, self.progress.evaluations[-1]
        if best is None or last.score < 1.01 * best.score:
            return ""
        return (
            f"Its score was best at {best.images:,} images and worse after: "
            "overfitting, or a restless rate. That checkpoint counts."
        )
