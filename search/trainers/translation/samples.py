"""A job's sample prompts, and how they are drawn."""

from collections.abc import Sequence
from typing import Any

from search.sweep_file.prompt_files import options_of, without_options
from search.sweep_file.schema import MAX_SAMPLES
from search.trainers.job import TrainingJob
from search.trainers.settings import typed_value


def set_samples(job: TrainingJob, entries: Sequence[Any], shared: dict[str, Any] | None = None) -> None:
    """Sets the `samples` section from a trainer's prompts, each of which may have options.

    `shared` has the keys of `samples` that hold where a prompt has no such option. A prompt that is there twice stays
    so, since `watch` knows each sample's prompt by its number.
    """
    prompts = without_options(entries, shared)
    texts = [text for text in prompts.texts if text]
    if not texts:
        return

    job.sample_options = options_of(entries[0])
    job.samples = {key: typed_value(value) for key, value in prompts.settings.items()}
    if job.family.sampling_passes == 1:
        negative_prompt = job.samples.pop("negative_prompt", None)
        if negative_prompt:
            job.notes.append(f"samples.negative_prompt is left out: {job.family.title} samples without one.")
    if job.family.edits:
        job.notes.append("samples.prompts are left out: an edit model is judged on held-out pairs.")
        return

    job.samples["prompts"] = texts[:MAX_SAMPLES]
    job.notes += [f"samples.prompts: {note}" for note in prompts.notes]
    if len(texts) > MAX_SAMPLES:
        job.notes.append(f"samples.prompts: only the first {MAX_SAMPLES} are kept.")
