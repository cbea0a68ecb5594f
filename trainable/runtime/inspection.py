"""Looking at a finalist: its samples, its best strength, its drift from the base model, and its likeness."""

import torch
from PIL.Image import Image

from trainable.config import Recipe
from trainable.evaluation.drift import answers, drift, unrelated_probe
from trainable.evaluation.likeness import LikenessEncoder, whole_cosines
from trainable.evaluation.samples import draw_samples, photos, save_pictures
from trainable.formats.tensor_files import load_tensors
from trainable.messages import PHOTOS_FOLDER, SAMPLES_FOLDER, Inspect, Inspection
from trainable.methods import attached
from trainable.training.warm_model import WarmModel

_PHOTOS_SHOWN = 8
_MOST_REFERENCES = 256


@torch.no_grad()
def inspect(warm: WarmModel, job: Inspect) -> Inspection:
    training = warm.setup.dataset.training
    if job.recipe is None:
        samples, quality = warm.objective.base
        samples, found = samples or _draw(warm, job), Inspection(quality=quality)
        save_pictures(photos(training[:_PHOTOS_SHOWN]), job.folder / PHOTOS_FOLDER)
    else:
        samples, found = _at_its_best_strength(warm, job, job.recipe)
    save_pictures(samples, job.folder / SAMPLES_FOLDER)
    if found.quality:
        found.likeness, found.copying = found.quality.likeness, found.quality.copying
    elif job.likeness_model and samples:
        encoder = LikenessEncoder(job.likeness_model, warm.model.device)
        cosines = whole_cosines(encoder.features(samples), encoder.features(photos(training[:_MOST_REFERENCES])))
        found.likeness, found.copying = cosines.mean().item(), cosines.max().item()
    return found


def _at_its_best_strength(warm: WarmModel, job: Inspect, recipe: Recipe) -> tuple[list[Image], Inspection]:
    """It gives no samples where the trial's own still stand."""
    setup, method, found = warm.setup, recipe.method_spec, Inspection(quality=job.quality)
    unrelated = unrelated_probe(warm.cache, setup.dataset, warm.held_out.levels, job.sampling.steps, setup.seed)
    warm.model.enter("sampling")
    with attached(warm.model, recipe) as adapter:
        before, adapter_off = answers(unrelated, recipe, warm.accelerator), warm.adapter_off(adapter)
        trained, samples = load_tensors(job.folder / method.weights_file)[0], list[Image]()
        for strength in job.strengths:
            adapter.load(method.at_strength(trained, strength))
            pictures, quality = warm.objective.look(adapter_off)
            if quality and found.quality and quality.mean > found.quality.mean:
                samples, found = pictures, Inspection(quality=quality, strength=strength)
        adapter.load(method.at_strength(trained, found.strength))
        found.drift = drift(before, answers(unrelated, recipe, warm.accelerator))
        return samples if found.quality else _draw(warm, job), found


def _draw(warm: WarmModel, job: Inspect) -> list[Image]:
    return draw_samples(warm.model, warm.setup.dataset, job.prompts, job.sampling, warm.heartbeat)
