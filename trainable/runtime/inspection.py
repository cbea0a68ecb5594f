"""Looking at a finalist: sample pictures, drift from the base model, and likeness to the subject."""

import torch
from PIL.Image import Image

from trainable.data.images import fit
from trainable.evaluation.drift import answers, drift, unrelated_probe
from trainable.evaluation.likeness import likeness_and_copying
from trainable.formats.files import replacing
from trainable.formats.tensor_files import load_tensors
from trainable.messages import SAMPLES_FOLDER, Inspect, Inspection
from trainable.methods import attached
from trainable.training.warm_model import WarmModel


@torch.no_grad()
def inspect(warm: WarmModel, job: Inspect) -> Inspection:
    model, found = warm.model, Inspection()
    if job.recipe is None:
        model.enter("sampling")
        samples = _draw_samples(warm, job)
    else:
        unrelated = unrelated_probe(warm.cache, warm.setup.dataset, warm.held_out.levels, job.steps, warm.setup.seed)
        model.enter("sampling")
        with attached(model, job.recipe) as adapter:
            before = answers(unrelated, job.recipe, warm.accelerator)
            adapter.load(load_tensors(job.folder / job.recipe.method_spec.weights_file)[0])
            samples = _draw_samples(warm, job)
            found.drift = drift(before, answers(unrelated, job.recipe, warm.accelerator))
    if job.likeness_model and samples:
        found.likeness, found.copying = likeness_and_copying(
            job.likeness_model, samples, warm.setup.dataset.training, model.device
        )
    return found


def _draw_samples(warm: WarmModel, job: Inspect) -> list[Image]:
    data, samples = warm.setup.dataset, []
    for seed, prompt in enumerate(job.prompts):
        source = data.validation[seed % len(data.validation)].source
        start = fit(source, None, (data.resolution, data.resolution)).image if source else None
        samples.append(warm.model.generate(prompt, seed, data.resolution, job.steps, start))
        with replacing(job.folder / SAMPLES_FOLDER / f"{seed:02}.png") as scratch:
            samples[-1].save(scratch, "PNG")
        warm.heartbeat()
    return samples
