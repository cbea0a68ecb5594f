"""A worker's side of a judging job: load the weights at their strength, draw, judge, and measure the drift."""

import math
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from trainable.config import Recipe
from trainable.data.media import save_media
from trainable.evaluation.drift import DriftMeter, unrelated_probe
from trainable.evaluation.sample_judge import JudgedPictures
from trainable.evaluation.samples import starting_picture
from trainable.formats.low_rank import cut_to_rank
from trainable.formats.tensor_files import load_tensors
from trainable.messages import PHOTOS_FOLDER, STARTS_FOLDER, SUBJECT_FOLDER, JudgeJob, Judgement
from trainable.methods import attached, untrained
from trainable.methods.foreign_lora import attach_like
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
    shown = list(warm.review.shown())
    save_media([photo.medium for photo in shown], job.folder / PHOTOS_FOLDER)
    save_media([photo.subject for photo in shown if photo.subject], job.folder / SUBJECT_FOLDER)
    if job.judging.has_targets:
        starts = [starting_picture(warm.setup.dataset, number) for number in range(len(job.judging.prompts))]
        save_media(starts, job.folder / STARTS_FOLDER)
    notes = {"photos": [photo.note for photo in shown]}
    return JudgedPictures(judge.base.pictures, judge.base.judgement.model_copy(update=notes))


def _judge_weights(warm: WarmModel, job: JudgeJob, file: Path, recipe: Recipe) -> JudgedPictures:
    judge, model = warm.judge_for(job.judging), warm.sample_cache.model
    drift_meter = _drift_meter(warm, job, recipe) if job.heat == 0 and not job.rank else None
    weights, _ = load_tensors(file)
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
