"""What a worker fetches from a bucket and sends back. Where the results are a folder, none of this does anything."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar

from trainable.formats.buckets import address_of, expect_answers, fetch, local_name, send
from trainable.messages import CHECKPOINT_FILE, SAMPLES_FOLDER, Inspect, Train
from trainable.training.setup import Setup

Job = TypeVar("Job", Train, Inspect)


def with_its_inputs_here(setup: Setup) -> Setup:
    expect_answers(setup.cache)
    model = setup.model
    checkpoint, vae, encoder = (
        each and local_name(each) for each in (model.checkpoint, model.vae, model.image_encoder)
    )
    local = replace(model, base=local_name(model.base), checkpoint=checkpoint, vae=vae, image_encoder=encoder)
    return replace(setup, model=local, dataset=setup.dataset.on_this_machine())


class LocalJob(Generic[Job]):
    """A job in a scratch folder of this worker's own, which starts with what the bucket has of it."""

    def __init__(self, job: Job) -> None:
        self.remote: Path = job.folder
        self.job: Job = job
        self.scratch = tempfile.TemporaryDirectory(prefix="diffsweep-") if address_of(job.folder) else None
        if self.scratch:
            self.job = replace(job, folder=Path(self.scratch.name))
            inspected = [SAMPLES_FOLDER, job.recipe.method_spec.weights_file] if job.recipe else []
            for name in [CHECKPOINT_FILE] if isinstance(job, Train) else inspected:
                fetch(self.remote / name, to=self.job.folder / name)
        self.sent = self._versions()

    def send_changes(self) -> None:
        """The checkpoint goes last: it tells the next worker that all before it is done."""
        versions = self._versions()
        for path in sorted(versions, key=lambda path: path.name == CHECKPOINT_FILE):
            if versions[path] != self.sent.get(path):
                send(self.remote / path.relative_to(self.job.folder), source=path)
        self.sent = versions

    def close(self) -> None:
        if self.scratch:
            self.scratch.cleanup()

    def _versions(self) -> dict[Path, int]:
        return (
            {path: path.stat().st_mtime_ns for path in self.job.folder.rglob("*") if path.is_file()}
            if self.scratch
            else {}
        )
