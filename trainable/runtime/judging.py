"""A worker's side of a judging job: load the weights at their strength, draw, judge, and measure the drift."""

import math
from functools import partial
from pathlib import Path

import torch

from trainable.config import Recipe
from trainable.data.example import one_piece_of_each
from trainable.data.media import save_media
from trainable.evaluation.drift import DriftMeter, unrelated_probe
from trainable.evaluation.sample_judge import JudgedPictures
from trainable.evaluation.samples import starting_picture
from trainable.formats.tensor_files import load_tensors
from trainable.messages import PHOTOS_FOLDER, PHOTOS_SHOWN, STARTS_FOLDER, SUBJECT_FOLDER, JudgeJob, Judgement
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
    shown = one_piece_of_each(warm.setup.dataset.training)[:PHOTOS_SHOWN]
    save_media([example.medium() for example in shown], job.folder / PHOTOS_FOLDER)
    if job.judging.has_targets:
        starts = [starting_picture(warm.setup.dataset, number) for number in range(len(job.judging.prompts))]
        save_media(starts, job.folder / STARTS_FOLDER)
    save_media(judge.subjects_found(shown), job.folder / SUBJECT_FOLDER)
    return judge.base


def _judge_weights(warm: WarmModel, job: JudgeJob, file: Path, recipe: Recipe) -> JudgedPictures:
    judge, model = warm.judge_for(job.judging), warm.sample_cache.model
    drift_meter = _drift_meter(warm, job, recipe) if job.heat == 0 else None
    weights, _ = load_tensors(file)
    with attached(model, recipe, partial(attach_like, weights) if job.is_foreign else None) as adapter:
        adapter.load(recipe.method_spec.at_strength(weights, job.strength))
        judged = judge.draw_and_judge(job.heat)
        if drift_meter:
            model.enter("training")
            drift = drift_meter.measure()
            judged.judgement.is_broken = not math.isfinite(drift)
            judged.judgement.drift = drift if math.isfinite(drift) else None
    return judged


def _drift_meter(warm: WarmModel, job: JudgeJob, recipe: Recipe) -> DriftMeter:
    setup, cache = warm.setup, warm.sample_cache
    probe = unrelated_probe(cache, setup.dataset, warm.held_out.levels, job.judging.sampling.steps, setup.seed)
    with untrained(cache.model, recipe):
        return DriftMeter(probe, recipe, warm.accelerator)
