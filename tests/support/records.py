"""Made-up records, for the code that only reads them."""

import numpy as np

from search.output.findings import details
from search.output.verdict_lines import verdict_text
from search.store.files import Store
from search.store.manifest import read_manifest
from search.store.records import Record
from search.store.results import Results
from search.strategy.attempts import Attempt
from search.verdict.decision import decide
from tests.support import ROOT
from trainable.config import Budget, Recipe
from trainable.evaluation.score import score
from trainable.messages import Evaluation, Judgement

FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"
BUDGET = Budget(max_images=40, min_images=10, reduction_factor=2, validate_every=10, noise_levels=4)
FINAL = "final-made-up"
BASE = np.random.default_rng(0).lognormal(-3, 1, (8, 4))


def record(trial, scores, status="completed", seconds=10.0, scatter=0.0, repeat_of=None, **recipe):
    """Scored every 10 images. `scatter` is how much its gain differs from image to image."""
    by_image = np.exp(scatter * np.random.default_rng(trial).standard_normal((8, 1)))
    grids = [BASE * by_image * (value / score(BASE * by_image, BASE)) for value in scores]
    evaluations = [
        Evaluation(images=10 * n, score=value, val_loss=grid.mean(), losses=grid.tolist())
        for n, (value, grid) in enumerate(zip(scores, grids, strict=True), 1)
    ]
    kept = min(evaluations, key=lambda each: each.score).images if evaluations else 0
    return Record(
        trial=trial,
        recipe=Recipe(**recipe).resolved(0),
        status=status,
        reason="It blew up. Lower the rate." if status == "diverged" else "",
        images_seen=10 * len(scores) or 4,
        seconds=seconds,
        base_losses=BASE.tolist(),
        evaluations=evaluations,
        kept_images=kept,
        repeat_of=repeat_of,
        saved={kept: f"{trial}-{kept}"} if kept else {},
    )


def judged(made, qualities):
    """The record, with pictures of these qualities at each checkpoint."""
    judgements = [Judgement(images=10 * n, qualities=each) for n, each in enumerate(qualities, 1)]
    kept = max(judgements, key=lambda judgement: judgement.quality).images
    saved = {kept: f"{made.trial}-{kept}"}
    return made.model_copy(
        update={"checkpoint_round": "made-up", "rounds": {"made-up": judgements}, "kept_images": kept, "saved": saved}
    )


def in_the_final(made, *judgements, round=FINAL):
    """The record, with these measures at each strength in its final round."""
    return made.model_copy(
        update={"rounds": made.rounds | {round: [Judgement(images=made.kept_images, **each) for each in judgements]}}
    )


def results(folder, records, **manifest):
    space = {"learning_rate": {"loguniform": ["1e-5", "1e-1"]}, "batch_size": ["1", "2", "4"]}
    planned = sum(each.repeat_of is None for each in records)
    changes = {
        "budget": BUDGET,
        "held_out": len(BASE),
        "training_images": 32,
        "photos_and_clips": 32 + len(BASE),
        "planned_trials": planned,
        "space": space,
        "final_round": None,
        "sample_prompts": [],
        "base_judgement": None,
    } | manifest
    manifest = read_manifest(Store(FORMAT_1 / "toy")).model_copy(update=changes)
    if any(each.checkpoint_round for each in records):
        manifest.settings["search"]["objective"] = "pictures"
    return Results(Store(folder), manifest, {each.trial: each for each in records})


def all_that_is_said(sweep):
    """The verdict's five lines, and the report's details."""
    verdict = decide(sweep)
    return "\n".join([verdict_text(sweep, verdict), *map(str, details(sweep, verdict))])


def attempt(scores, status="completed", **recipe):
    return Attempt.of(record(1, scores, status, **recipe))
