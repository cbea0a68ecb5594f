"""Looking at a finalist: its samples, its best strength, its drift from the base model, and its likeness."""

import math

import torch
from PIL.Image import Image

from trainable.config import Recipe
from trainable.evaluation.drift import answers, drift, unrelated_probe
from trainable.evaluation.likeness import MOST_REFERENCES, LikenessEncoder, whole_cosines
from trainable.evaluation.samples import draw_samples, photos, prompts_to_draw, save_pictures, saved_pictures
from trainable.formats.tensor_files import load_tensors
from trainable.messages import PHOTOS_FOLDER, PHOTOS_SHOWN, SAMPLES_FOLDER, Inspect, Inspection
from trainable.methods import attached, untrained
from trainable.training.warm_model import WarmModel


@torch.no_grad()
def inspect(warm: WarmModel, job: Inspect) -> Inspection:
    training = warm.setup.dataset.training
    warm.cache.fill_text(prompts_to_draw(warm.setup.dataset, job.prompts, job.sampling.negative_prompt))
    if job.recipe is None:
        samples, quality = warm.objective.base
        samples, found = samples or _draw(warm, job), Inspection(quality=quality)
        save_pictures(photos(training[:PHOTOS_SHOWN]), job.folder / PHOTOS_FOLDER)
    else:
        samples, found = _at_its_best_strength(warm, job, job.recipe)
    save_pictures(samples, job.folder / SAMPLES_FOLDER)
    if found.quality and found.quality.likeness is not None:
        found.likeness, found.copying = found.quality.likeness, found.quality.copying
    elif job.likeness_model and (samples := saved_pictures(job.folder / SAMPLES_FOLDER, len(job.prompts))):
        encoder = LikenessEncoder(job.likeness_model, warm.model.device)
        cosines = whole_cosines(encoder.features(samples), encoder.features(photos(training[:MOST_REFERENCES])))
        found.likeness, found.copying = cosines.mean().item(), cosines.max().item()
    return found


def _at_its_best_strength(warm: WarmModel, job: Inspect, recipe: Recipe) -> tuple[list[Image], Inspection]:
    """It gives no samples where the trial's own still stand."""
    setup, method = warm.setup, recipe.method_spec
    unrelated = unrelated_probe(warm.cache, setup.dataset, warm.held_out.levels, job.sampling.steps, setup.seed)
    has_samples = len(saved_pictures(job.folder / SAMPLES_FOLDER, len(job.prompts))) == len(job.prompts)
    with untrained(warm.model, recipe):
        before = answers(unrelated, recipe, warm.accelerator)
    with attached(warm.model, recipe) as adapter:
        adapter_off = warm.adapter_off(adapter)
        trained, looks = load_tensors(job.folder / method.weights_file)[0], []
        for strength in (1.0, *job.strengths):
            adapter.load(method.at_strength(trained, strength))
            if strength != 1 or (job.quality and not has_samples):
                samples, quality = warm.objective.look(adapter_off)
            else:
                samples, quality = [] if job.quality else _draw(warm, job), job.quality
            warm.model.enter("training")
            drifted = drift(before, answers(unrelated, recipe, warm.accelerator))
            looks.append((samples, Inspection(drift=drifted, quality=quality, strength=strength)))

    def merit(found: Inspection) -> tuple[bool, float]:
        return (found.drift or 0) <= (job.max_drift or math.inf), found.quality.mean if found.quality else 0

    return max(looks, key=lambda look: merit(look[1]))


def _draw(warm: WarmModel, job: Inspect) -> list[Image]:
    return draw_samples(warm.cache, warm.setup.dataset, job.prompts, job.sampling, warm.heartbeat)
