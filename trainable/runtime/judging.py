"""A worker's side of a judging job: load the weights at their strength, draw, judge, and measure the drift."""

import math
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from trainable.config import Recipe
from trainable.data.media import save_media
from trainable.evaluation.drift import DriftMeter, unrelated_probe
from trainable.evaluation.photo_review import PhotoReview
from trainable.evaluation.samples import starting_picture
from trainable.evaluation.set_judge import JudgedPictures
from trainable.formats.low_rank import cut_to_rank
from trainable.formats.tensor_files import load_tensors
from trainable.messages import PHOTOS_FOLDER, STARTS_FOLDER, SUBJECT_FOLDER, JudgeJob, Judgement
from trainable.methods import attached, untrained
from trainable.methods.foreign_lora import attach_like, recipe_to_attach
from trainable.training.warm_model import WarmModel


@torch.no_grad()
def run_judging(warm: WarmModel, job: JudgeJob) -> Judgement:
    """Judges the job's weights, and saves their pictures. No adapter may be attached."""
    with warm.drawing():
        if job.weights and job.recipe:
            pictures, judgement = _judge_weights(warm, job, job.weights, job.recipe)
        else:
            pictures, judgement = _judge_the_base(warm, job)
    save_media(pictures, job.folder / job.samples)
    return judgement.model_copy(update={"strength": job.strength, "samples": job.samples})


def _judge_the_base(warm: WarmModel, job: JudgeJob) -> JudgedPictures:
    judge = warm.judge_for(job.judging)
    if job.judging.has_targets:
        starts = [starting_picture(warm.setup.dataset, number) for number in range(len(job.judging.prompts))]
        save_media(starts, job.folder / STARTS_FOLDER)
    return JudgedPictures(judge.base.pictures, with_the_photos_saved(judge.base.judgement, warm.review, job.folder))


def with_the_photos_saved(base: Judgement, review: PhotoReview, folder: Path) -> Judgement:
    """Saves the user's photos for the pages, and returns the base model's judgement with a note on each."""
    shown = list(review.shown())
    save_media([photo.medium for photo in shown], folder / PHOTOS_FOLDER)
    save_media([photo.subject for photo in shown if photo.subject], folder / SUBJECT_FOLDER)
    return base.model_copy(update={"photos": [photo.note for photo in shown]})


def _judge_weights(warm: WarmModel, job: JudgeJob, file: Path, recipe: Recipe) -> JudgedPictures:
    judge, model = warm.judge_for(job.judging), warm.sample_cache.model
    weights, _ = load_tensors(file)
    recipe = recipe_to_attach(weights, recipe) if job.is_foreign else recipe
    drift_meter = _drift_meter(warm, job, recipe) if job.heat == 0 and not job.rank else None
    if job.rank:
        weights = as_if_cut(weights, job.rank)
    with attached(model, recipe, partial(attach_like, weights) if job.is_foreign else None) as adapter:
        adapter.load(recipe.method_spec.at_strength(weights, job.strength))
        judged = judge.draw_and_judge(job.heat)
        if drift_meter:
            model.enter("training")
            drift = drift_meter.measure()
            judged.judgement.is_broken = not math.isfinite(drift)
            judged.judgement.drift = drift if math.isfinite(drift) else None
    return judged


def as_if_cut(weights: dict[str, Tensor], rank: int) -> dict[str, Tensor]:
    """A LoRA that does what its cut to this rank does. It keeps its shapes, so that it fits its recipe's adapter."""
    cut = cut_to_rank({name: weight.numpy() for name, weight in weights.items()}, rank).tensors
    padded = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    for name, array in cut.items():
        padded[name][tuple(map(slice, array.shape))] = torch.from_numpy(array)
    return padded


def _drift_meter(warm: WarmModel, job: JudgeJob, recipe: Recipe) -> DriftMeter:
    setup, cache = warm.setup, warm.sample_cache
    probe = unrelated_probe(cache, setup.dataset, warm.held_out.levels, job.judging.sampling.steps, setup.seed)
    with untrained(cache.model, recipe):
        return DriftMeter(probe, recipe, warm.accelerator)
