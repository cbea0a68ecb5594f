"""Looking at a finalist: sample pictures, drift from the base model, and likeness to the subject."""

import torch
from PIL.Image import Image

from trainable.bench import Bench
from trainable.data.generated import generated_examples
from trainable.data.images import fit
from trainable.events import Inspection
from trainable.files import replacing
from trainable.jobs import SAMPLES_FOLDER, Inspect
from trainable.likeness import likeness_and_copying
from trainable.methods import WEIGHT_FILES, attached
from trainable.tensor_files import load_tensors
from trainable.validation import Probe, even_levels

_UNRELATED_PROMPTS = (
    "a lighthouse on a rocky coast at dusk",
    "a bowl of soup on a wooden table",
    "a red tram in a narrow city street",
    "a watercolour painting of a mountain lake",
)
_UNRELATED_EDITS = ("make it snow", "turn it into a pencil sketch", "make it night", "add a red balloon")


@torch.no_grad()
def inspect(bench: Bench, job: Inspect) -> Inspection:
    model, found = bench.model, Inspection()
    if job.recipe is None:
        model.hold_everything()
        samples = _draw_samples(bench, job)
    else:
        unrelated = _unrelated_probe(bench, job.steps)
        model.hold_everything()
        with attached(model, job.recipe) as adapter:
            before = _predictions(bench, unrelated, job)
            adapter.load(load_tensors(job.folder / WEIGHT_FILES[job.recipe.method])[0])
            samples = _draw_samples(bench, job)
            found.drift = _drift(before, _predictions(bench, unrelated, job), len(unrelated.levels))
    if job.likeness_model and samples:
        found.likeness, found.copying = likeness_and_copying(
            job.likeness_model, samples, bench.setup.dataset.training, model.device
        )
    return found


def _draw_samples(bench: Bench, job: Inspect) -> list[Image]:
    data, samples = bench.setup.dataset, []
    for seed, prompt in enumerate(job.prompts):
        source = data.validation[seed % len(data.validation)].source
        start = fit(source, None, (data.resolution, data.resolution)).image if source else None
        samples.append(bench.model.generate(prompt, seed, data.resolution, job.steps, start))
        with replacing(job.folder / SAMPLES_FOLDER / f"{seed:02}.png") as scratch:
            samples[-1].save(scratch, "PNG")
        bench.heartbeat()
    return samples


def _unrelated_probe(bench: Bench, steps: int) -> Probe:
    """The base model's own pictures of things that the data doesn't show."""
    data = bench.setup.dataset
    source = data.validation[0].source
    with bench.lock:
        examples = generated_examples(
            bench.cache, _UNRELATED_EDITS if source else _UNRELATED_PROMPTS, data.resolution, steps, source
        )
        bench.cache.fill(examples)
    return Probe(bench.cache, examples, even_levels(bench.setup.budget.noise_levels), bench.setup.seed)


def _predictions(bench: Bench, probe: Probe, job: Inspect) -> tuple[torch.Tensor, torch.Tensor]:
    assert job.recipe
    with bench.accelerator.autocast():
        predictions, targets = zip(*(bench.model.predict(batch, job.recipe) for batch in probe.batches()), strict=True)
    return torch.cat(predictions).flatten(1), torch.cat(targets).flatten(1)


def _drift(before: tuple[torch.Tensor, torch.Tensor], after: tuple[torch.Tensor, torch.Tensor], levels: int) -> float:
    """How far the predictions moved, as a share of the base model's own error. Both are mean squares."""
    (base, target), (tuned, _) = before, after
    moved, error = ((difference**2).mean(1).view(-1, levels).mean(0) for difference in (tuned - base, target - base))
    return (moved / error).log().mean().exp().item()
