"""One trial of `trainer.command`: its trainer's processes, and what they write, as a worker's progress."""

import math
import shutil
import tempfile
import time
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from statistics import fmean

from search.store.files import TRAINERS_LOG, TRAINERS_OUTPUT, TRAINERS_SAMPLES
from search.trainers.crashes import failure_of, last_lines, shows_a_crash
from search.trainers.diagnosis import Diagnosis, diagnose
from search.trainers.loss_log import LogRow, latest_loss_log
from search.trainers.output_folder import Checkpoint, Run, runs_in
from search.trainers.process_tree import ProcessTree
from search.trainers.saved_files import copy_if_whole
from search.trainers.trial_command import TrainerCommand
from trainable.data.media import save_media
from trainable.errors import InputError
from trainable.formats.files import file_digest, replacing, write_text
from trainable.formats.lora_file import NotFiniteError
from trainable.formats.tensor_files import save_tensors
from trainable.messages import CurvePoint, Evaluation, Failure, Progress, TrainJob, checkpoint_prefix
from trainable.methods.foreign_lora import LoraReader
from trainable.runtime.given_samples import GivenSamples
from trainable.runtime.no_shared_disk import LocalJob

_KEY = "trainer.command"
_LOG_SECONDS = 2  # between readings of the loss
_CURVE_POINTS = 200


class CommandTrial:
    """A running trainer. It always starts from the first step, since no two trainers resume alike.

    With a `reader`, weights are stored in our layout, for the final round. With none, they stay as they were written.
    """

    def __init__(
        self,
        command: TrainerCommand,
        job: TrainJob,
        environment: Mapping[str, str],
        samples: GivenSamples,
        reader: LoraReader | None,
    ) -> None:
        self.command, self.job, self.samples, self.reader = command, job, samples, reader
        self.local = LocalJob(job)
        self.folder = self.local.job.folder
        self.scratch = Path(tempfile.mkdtemp(prefix="diffsweep-"))  # only its owner can read a config's tokens there
        home = self.scratch if self.local.scratch else self.folder  # a bucket gets only what is judged
        self.output, self.log = home / TRAINERS_OUTPUT, home / TRAINERS_LOG
        self.to_reach = command.budget.checkpoints_to(job.length or command.budget.max_images)
        self.progress = Progress(checkpoint_round=command.judging.name, is_foreign=True)
        self.rows: list[LogRow] = []
        self.rows_read_at, self.sign_of_life, self.started = -math.inf, (0, 0), time.monotonic()

        shutil.rmtree(self.output, ignore_errors=True)  # from which some trainers would resume
        self.output.mkdir(parents=True)
        words, files, self.steps_apart = command.launch(job.recipe, self.output, self.scratch)
        for path, text in files.items():
            write_text(path, text)
        try:
            self.tree = ProcessTree(words, command.folder, environment, self.log, self.scratch)
        except OSError as error:
            remedy = "Give the whole path of a program, such as your trainer's Python."
            raise InputError.at(_KEY, f"can't start {words[0]} ({error.strerror}). {remedy}") from None

    @property
    def images_logged(self) -> int:
        """How far the trainer's log has come."""
        return self._images_at(self.rows[-1].step) if self.rows else 0

    def has_moved_on(self) -> bool:
        """Whether the trainer has printed or logged anything since this was last asked."""
        before, printed = self.sign_of_life, self.log.stat().st_size if self.log.exists() else 0
        self.sign_of_life = printed, len(self.rows)
        return before != self.sign_of_life

    def look(self) -> Progress | Failure | None:
        """The reply for the next checkpoint, once the trainer has reached that, or never will."""
        exit_status = self.tree.exit_status  # first, so that all which an ended trainer wrote is seen below
        images = self.to_reach[len(self.progress.evaluations)]
        step = images // self.command.budget.validate_every * self.steps_apart
        run = next(iter(runs_in(self.output)), None)
        checkpoint = next((each for each in run.checkpoints if each.number == step), None) if run else None
        is_saved = checkpoint is not None and checkpoint.weights is not None

        found = self._read_the_loss(goes_on=exit_status is None, is_due=is_saved or exit_status is not None)
        if found.diverged and (found.step or 0) <= step:
            return self._diverged(found.reason or "", self._images_at(found.step or 0))
        try:
            if run and checkpoint and self._take(run, checkpoint, images):
                return self._reply()
        except NotFiniteError:
            return self._diverged(f"Its weights weren't finite at step {step}. Lower the learning rate.", images)
        command_has_worked = self.samples.judge is not None
        if exit_status or (exit_status == 0 and (command_has_worked or shows_a_crash(self.log))):
            return failure_of(exit_status, self.log)
        if exit_status == 0 or self._has_passed(run, step):
            printed = f" The last that it printed is: {lines[-1][-200:]}" if (lines := last_lines(self.log)) else ""
            raise InputError.at(_KEY, self._what_is_lacking(checkpoint, step) + printed)
        return None

    def close(self) -> None:
        """Ends the trainer."""
        self.tree.end()
        self.local.close()

    def _images_at(self, step: float) -> int:
        return round(step / self.steps_apart * self.command.budget.validate_every)

    def _read_the_loss(self, goes_on: bool, is_due: bool) -> Diagnosis:
        if not is_due and time.monotonic() - self.rows_read_at < _LOG_SECONDS:
            return Diagnosis(False)
        log, self.rows_read_at = latest_loss_log(self.output), time.monotonic()
        self.rows = log.rows if log else self.rows
        return diagnose(self.rows, goes_on=goes_on) if self.rows else Diagnosis(False)

    def _has_passed(self, run: Run | None, step: int) -> bool:
        """Whether the trainer is so far beyond a step that nothing more will come of it."""
        steps = [each.number for each in run.checkpoints] if run else []
        return max([*steps, *(row.step for row in self.rows[-1:])], default=0) >= step + self.steps_apart

    def _what_is_lacking(self, checkpoint: Checkpoint | None, step: int) -> str:
        wanted = len(self.command.judging.prompts)
        if checkpoint is None:
            remedy = "It must draw and save every {save_every} steps, as sd-scripts or ai-toolkit would."
            return f"drew no samples into {self.output} at step {step}. {remedy}"
        if len(checkpoint.samples) != wanted:
            remedy = "Give it {prompts} as its file of prompts, or list its own prompts in samples.prompts."
            return f"drew {len(checkpoint.samples)} samples at step {step}, and not {wanted}. {remedy}"
        return f"saved no whole .safetensors file or no readable samples at step {step}."

    def _take(self, run: Run, checkpoint: Checkpoint, images: int) -> bool:
        """Stores and judges a checkpoint, if all its files are whole."""
        pictures, progress = checkpoint.pictures(len(self.command.judging.prompts)), self.progress
        if not (pictures and checkpoint.weights and copy_if_whole(checkpoint.weights, self.scratch / "weights")):
            return False
        if not progress.evaluations:
            self._take_the_base(run)
        weights = self._store_the_weights(self.scratch / "weights", images)
        judgement = self.samples.judgement_of(pictures, self.folder, f"{TRAINERS_SAMPLES}/{images}")
        progress.rounds.setdefault(self.command.judging.name, []).append(
            judgement.model_copy(update={"images": images})
        )
        progress.evaluations.append(Evaluation(images=images))
        progress.images_seen, progress.saved[images] = images, file_digest(weights)
        if progress.costs[images] < progress.costs.get(progress.kept_images, math.inf):
            progress.kept_images = images
            with replacing(self.folder / weights.name) as kept:
                shutil.copyfile(weights, kept)
        progress.keep_the_best_two_and_the_latest()
        progress.status = "completed" if images == self.to_reach[-1] else "running"
        return True

    def _take_the_base(self, run: Run) -> None:
        """A worker's first trial sets its judge's scale. Every trial draws the same pictures of the base model."""
        pictures = run.base.pictures(len(self.command.judging.prompts)) if run.base else None
        if pictures is None:
            remedy = f"Each quality counts from those, so {run.layout.to_draw_the_base}."
            raise InputError.at(_KEY, f"drew no samples before its first step. {remedy}")
        save_media(pictures, self.folder / TRAINERS_SAMPLES / "0")
        if self.samples.judge is None:
            self.samples.start_from(pictures)

    def _store_the_weights(self, copy: Path, images: int) -> Path:
        path = self.folder / f"{checkpoint_prefix(images)}{self.job.recipe.method_spec.weights_file}"
        if self.reader is None:
            with replacing(path) as stored:
                shutil.copyfile(copy, stored)
            return path
        try:
            save_tensors(path, self.reader.read(copy))
        except NotFiniteError:
            raise
        except InputError as error:
            remedy = "To sweep without a final round, set trainer.final_round to false."
            raise InputError.at(_KEY, f"saved weights that diffsweep can't draw with. {error} {remedy}") from None
        return path

    def _diverged(self, reason: str, images: int) -> Progress:
        self.progress.status, self.progress.reason = "diverged", reason
        self.progress.images_seen = max(images, self.progress.images_seen)
        return self._reply()

    def _reply(self) -> Progress:
        self.progress.seconds, self.progress.curve = time.monotonic() - self.started, self._curve()
        self.local.send_changes()
        return self.progress.model_copy(deep=True)

    def _curve(self) -> list[CurvePoint]:
        width = self.command.budget.max_images / _CURVE_POINTS
        losses = [(self._images_at(row.step), row.loss) for row in self.rows if math.isfinite(row.loss)]
        seen = [(images, loss) for images, loss in losses if images <= self.progress.images_seen]
        stretches = (list(stretch) for _, stretch in groupby(seen, key=lambda point: math.ceil(point[0] / width)))
        return [CurvePoint(images=each[-1][0], train_loss=fmean(loss for _, loss in each)) for each in stretches]
