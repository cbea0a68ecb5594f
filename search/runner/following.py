"""Taking a watched run's checkpoints into the records: judging each one's samples, and copying the best weights."""

from collections.abc import Callable
from pathlib import Path

import torch
from PIL.Image import Image

from search.planning.plan import Plan
from search.runner.fetching import fetch_models, now_and_then
from search.runner.interface import what_is_loaded
from search.store.files import BASE
from search.store.records import Moment, Record, Source
from search.store.results import Results
from search.trainers.output_folder import Checkpoint, Run
from search.trainers.saved_files import copy_if_whole, open_samples
from search.verdict.course import course_of
from trainable.data.media import file_name
from trainable.formats.files import digest, file_digest
from trainable.messages import SAMPLES_FOLDER
from trainable.runtime.given_samples import GivenSamples

_OTHER_COPIES = 4  # beside the best one's: later samples change which of a few that is
_MOST_THREADS = 4  # and half the cores, since the trainer needs them too


class _NotWholeError(Exception):
    """A file was being written, or went, while it was copied."""


class Follower:
    """Holds the judge of one run's samples, from one look at its folder to the next."""

    def __init__(self, plan: Plan, say: Callable[[str], None]) -> None:
        assert plan.judging
        self.plan, self.say, self.judging = plan, say, plan.judging
        fetch_models(plan.downloads, now_and_then(say))
        torch.set_num_threads(
            plan.file.resources.cpus_per_worker or max(1, min(_MOST_THREADS, torch.get_num_threads() // 2))
        )
        say(what_is_loaded(plan))
        self.samples = GivenSamples(plan.setup)
        self.base_folder = ""  # in which the pictures that the judge counts from are stored
        for warning in self.samples.review.warnings:
            say(f"Warning: {warning}")

    def take_in(self, results: Results, run: Run) -> None:
        """Brings the records up to the run. Whatever is half written waits for the next call."""
        if not self._settle_the_base(results, run):
            return
        known = {record.moment.first_sample: record for record in results.records.values() if record.moment}
        for checkpoint in run.checkpoints:
            self._take(results, checkpoint, known.pop(checkpoint.samples[0].name, None))
        for name, record in known.items():  # whose samples have been deleted, or are an earlier run's
            assert record.source and record.moment
            if name in run.replaced or any(
                each.number <= record.moment.number for each in self._newer(results, record)
            ):
                moment = record.moment.model_copy(update={"is_abandoned": True})
                source = record.source.model_copy(update={"is_overwritten": True, "moment": moment})
                self._save(results, record.model_copy(update={"source": source}))
            self._judge_again(results, results.records[record.trial])
        self._keep_the_best_weights(results)

    def _newer(self, results: Results, record: Record) -> list[Moment]:
        """The moments of the checkpoints that were taken in after this one."""
        return [other.moment for other in results.records.values() if other.moment and other.trial > record.trial]

    def _whole_set(self, checkpoint: Checkpoint | None) -> list[Image] | None:
        return checkpoint.pictures(len(self.judging.prompts)) if checkpoint else None

    def _settle_the_base(self, results: Results, run: Run) -> bool:
        """Sets what qualities count from: the base model's samples, or the first checkpoint's. False if neither."""
        manifest, pictures = results.manifest, self._whole_set(run.base)
        assert manifest.watched
        if pictures:
            manifest.watched.advice_for_the_base = ""
        elif stored := results.samples(None):
            pictures = open_samples(stored)
        else:
            pictures = next(filter(None, map(self._whole_set, run.checkpoints)), None)
            manifest.watched.advice_for_the_base = run.layout.to_draw_the_base
        if not pictures:
            return False
        folder = f"{SAMPLES_FOLDER}-{digest([picture.tobytes().hex() for picture in pictures])[:8]}"
        if folder != self.base_folder:
            self.samples.start_from(pictures)
            self.base_folder = folder
        if not manifest.base_judgement or manifest.base_judgement.samples != folder or not results.samples(None):
            self._replace_the_base(results)
        return True

    def _replace_the_base(self, results: Results) -> None:
        """Every quality is then on another scale, so all are to be measured again."""
        for record in list(results.records.values()):
            results.save(record.before_the_final().model_copy(update={"rounds": {}}))
        results.store.remove(BASE)
        results.manifest.base_judgement = self.samples.of_the_base(results.store.path(BASE), self.base_folder)
        results.store.publish(BASE)
        results.save_manifest()
        for line in filter(None, [results.assumptions.of_likeness, *results.assumptions.of_prompts]):
            self.say(line)

    def _take(self, results: Results, checkpoint: Checkpoint, record: Record | None) -> None:
        if record is None:
            moment = Moment(unit=checkpoint.unit, number=checkpoint.number, first_sample=checkpoint.samples[0].name)
            record = Record(
                trial=max(1, results.manifest.next_trial),  # 0 would be a baseline
                recipe=self.plan.file.train,
                status="completed",
                source=Source(path="", moment=moment),
                checkpoint_round=self.judging.name,
            )
        assert record.source
        # Its file may now hold another checkpoint, as a final one does once its run is made longer.
        path = str(checkpoint.weights or record.source.path)
        is_overwritten = bool(path) and checkpoint.weights is None and Path(path).exists()
        source = record.source.model_copy(update={"path": path, "is_overwritten": is_overwritten})
        record = record.model_copy(update={"source": source})
        if record.judgement and results.store.exists(self._stored_samples(record)[-1]):
            self._save(results, record)
        elif pictures := self._whole_set(checkpoint):
            self._judge(results, record, pictures)

    def _judge_again(self, results: Results, record: Record) -> None:
        paths = [results.store.file(name) for name in self._stored_samples(record)]
        if not record.judgement and (pictures := open_samples(paths)):
            self._judge(results, record, pictures)

    def _stored_samples(self, record: Record) -> list[str]:
        return [f"{record.folder}/{SAMPLES_FOLDER}/{file_name(each, 1)}" for each in range(len(self.judging.prompts))]

    def _judge(self, results: Results, record: Record, pictures: list[Image]) -> None:
        judgement = self.samples.judgement_of(pictures, results.store.path(record.folder), SAMPLES_FOLDER)
        results.store.publish(f"{record.folder}/{SAMPLES_FOLDER}")
        results.save(record.model_copy(update={"rounds": {self.judging.name: [judgement]}}))
        self.say(f"At {record.moment}, the samples' quality is {results.objective.figure(judgement.quality)}.")

    def _keep_the_best_weights(self, results: Results) -> None:
        """Copies the best few, and the latest, which the next samples may show to be one. It deletes other copies."""
        if (course := course_of(results.records.values())) is None:
            return
        others = self.plan.file.search.keep_weights
        room, latest = 1 + (_OTHER_COPIES if others is None else others), course.in_order[-1].trial
        for trial in course.smoothed:
            record = results.records[trial]
            if room > 0 or trial == latest:
                room -= self._hold_a_copy(results, record)
            elif record.saved:
                results.save(record.before_the_final().model_copy(update={"saved": {}}))
                results.store.remove(record.weights_at(0).file)

    def _hold_a_copy(self, results: Results, record: Record) -> bool:
        """Returns whether there is one now."""
        assert record.source
        store, name, saved = results.store, record.weights_at(0).file, {}
        if record.saved and store.has_whole_tensors(name):
            return True
        if record.source.path and not record.source.is_overwritten:
            try:
                with store.writing(name) as scratch:
                    if not copy_if_whole(Path(record.source.path), scratch):
                        raise _NotWholeError
                    saved = {0: file_digest(scratch)}
            except _NotWholeError:
                pass
        self._save(results, record.model_copy(update={"saved": saved}))
        return bool(saved)

    def _save(self, results: Results, record: Record) -> None:
        if record != results.records.get(record.trial):
            results.save(record)
