"""Looking at a finalist: its samples, its best strength, its drift from the base model, and its likeness."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import torch
from PIL.Image import Image

from trainable.config import Recipe
from trainable.evaluation.drift import answers, drift, unrelated_probe
from trainable.evaluation.likeness import LikenessEncoder, whole_cosines
from trainable.evaluation.objective import AdapterOff
from trainable.evaluation.samples import draw_samples, photos
from trainable.formats.files import replacing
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
        samples, found = _look(warm, job, nullcontext)
        _save(photos(training[:_PHOTOS_SHOWN]), job.folder / PHOTOS_FOLDER)
    else:
        samples, found = _at_its_best_strength(warm, job, job.recipe)
    _save(samples, job.folder / SAMPLES_FOLDER)
    if job.likeness_model and samples:
        encoder = LikenessEncoder(job.likeness_model, warm.model.device)
        cosines = whole_cosines(encoder.features(samples), encoder.features(photos(training[:_MOST_REFERENCES])))
        found.likeness, found.copying = cosines.mean().item(), cosines.max().item()
    return found


def _at_its_best_strength(warm: WarmModel, job: Inspect, recipe: Recipe) -> tuple[list[Image], Inspection]:
    setup, method = warm.setup, recipe.method_spec
    unrelated = unrelated_probe(warm.cache, setup.dataset, warm.held_out.levels, job.sampling.steps, setup.seed)
    warm.model.enter("sampling")
    with attached(warm.model, recipe) as adapter:
        before, adapter_off = answers(unrelated, recipe, warm.accelerator), warm.adapter_off(adapter)
        trained, looks = load_tensors(job.folder / method.weights_file)[0], []
        for strength in job.strengths:
            adapter.load(method.at_strength(trained, strength))
            samples, found = _look(warm, job, adapter_off)
            looks.append((samples, found.model_copy(update={"strength": strength})))
        samples, found = max(looks, key=lambda look: look[1].quality.mean if look[1].quality else 0)
        adapter.load(method.at_strength(trained, found.strength))
        found.drift = drift(before, answers(unrelated, recipe, warm.accelerator))
    return samples, found


def _look(warm: WarmModel, job: Inspect, adapter_off: AdapterOff) -> tuple[list[Image], Inspection]:
    pictures, quality = warm.objective.look(adapter_off)
    if quality is None:
        return draw_samples(warm.model, warm.setup.dataset, job.prompts, job.sampling, warm.heartbeat), Inspection()
    return pictures, Inspection(quality=quality, likeness=quality.likeness, copying=quality.copying)


def _save(pictures: Sequence[Image], folder: Path) -> None:
    for number, picture in enumerate(pictures):
        with replacing(folder / f"{number:02}.png") as scratch:
            picture.save(scratch, "PNG")
