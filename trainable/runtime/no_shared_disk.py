"""What a worker fetches from a bucket and sends back. Where the results are a folder, none of this does anything."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar

from trainable.formats.buckets import address_of, expect_answers, fetch, local_name, send
from trainable.messages import CHECKPOINT_FILE, JudgeJob, TrainJob
from trainable.models.source import ModelSource
from trainable.training.setup import Setup

AnyJob = TypeVar("AnyJob", TrainJob, JudgeJob)


def with_its_inputs_here(setup: Setup) -> Setup:
    """Fetches the model, the data and any LoRA to start from, and returns the setup with this machine's paths."""
    expect_answers(setup.cache)
    model, sample_model = _on_this_machine(setup.model), setup.sample_model and _on_this_machine(setup.sample_model)
    start = setup.baseline.start_from
    baseline = setup.baseline.model_copy(update={"start_from": start and local_name(start)})
    dataset = setup.dataset.on_this_machine()
    return replace(setup, model=model, sample_model=sample_model, baseline=baseline, dataset=dataset)


def _on_this_machine(model: ModelSource) -> ModelSource:
    checkpoint, vae, encoder = (
        name and local_name(name) for name in (model.checkpoint, model.vae, model.image_encoder)
    )
    return replace(model, base=local_name(model.base), checkpoint=checkpoint, vae=vae, image_encoder=encoder)


class LocalJob(Generic[AnyJob]):
    """A job in a scratch folder of this worker's own, which starts with what the bucket has of it."""

    def __init__(self, job: AnyJob) -> None:
        self.remote: Path = job.folder
        self.job: AnyJob = job
        self.scratch = tempfile.TemporaryDirectory(prefix="diffsweep-") if address_of(job.folder) else None
        if self.scratch:
            folder = Path(self.scratch.name)
            self.job = replace(job, folder=folder)
            if isinstance(job, TrainJob):
                fetch(self.remote / CHECKPOINT_FILE, to=folder / CHECKPOINT_FILE)
            elif job.weights:
                self.job = replace(job, folder=folder, weights=fetch(job.weights, to=folder / job.weights.name))
        self.sent = self._versions()

    def send_changes(self) -> None:
        """Uploads what the job has written. The checkpoint goes last, since it says that all else is there."""
        versions = self._versions()
        for path in sorted(versions, key=lambda path: path.name == CHECKPOINT_FILE):
            if versions[path] != self.sent.get(path):
                send(self.remote / path.relative_to(self.job.folder), source=path)
        self.sent = versions

    def close(self) -> None:
        """Deletes the scratch folder."""
        if self.scratch:
            self.scratch.cleanup()

    def _versions(self) -> dict[Path, int]:
        if not self.scratch:
            return {}
        return {path: path.stat().st_mtime_ns for path in self.job.folder.rglob("*") if path.is_file()}
