"""Trials on a card, real or pretend. They need neither Ray nor MLflow."""

import math
from importlib.util import find_spec

import pytest
import torch

from tests.support import tiny
from tests.support.plans import finish, judge_weights
from tests.trainable.training.test_packs import PACKED, UNLIKE, together
from trainable.messages import TrainJob
from trainable.models.quantized import QUANTIZATIONS
from trainable.registry.families import FAMILIES
from trainable.registry.optimizers import OPTIMIZERS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

TOKEN = {"method": "textual_inversion", "placeholder_token": "<toy>", "initializer_token": "toy"}
CASES = [
    *((family, {}) for family in FAMILIES),
    *(("sdxl", {"optimizer": name}) for name in OPTIMIZERS if name != "adamw"),
    ("sdxl", TOKEN),
    ("sd3", {"train_text_encoder": True, "gradient_checkpointing": True}),
    ("sd", {"method": "full"}),
    ("flux2_klein", {"lora_variant": "dora", "ema_decay": 0.9}),
    *(("flux", {"quantize": kind}) for kind in QUANTIZATIONS),
    ("flux", {"quantize": "fp8", "offload_blocks": 1, "gradient_checkpointing": True}),
]


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(("family", "train"), CASES)
def test_a_trial_learns_resumes_and_draws(worker, tmp_path, family, train, precision):
    if (package := OPTIMIZERS[train.get("optimizer", "adamw")].package) and not find_spec(package):
        pytest.skip(f"needs {package}")
    if precision == "fp16" and not FAMILIES[family].fits_in_fp16:
        pytest.skip("this family isn't trained in fp16")
    if train.get("quantize") in ("int8", "nf4") and not find_spec("bitsandbytes"):
        pytest.skip("needs bitsandbytes")
    train = {"mixed_precision": precision, "learning_rate": 1e-3 if "method" in train else 5e-3} | train
    train |= {"learning_rate": 1} if OPTIMIZERS[train.get("optimizer", "adamw")].finds_its_rate else {}
    sections = {"train": train, "data": {"prompt": "a <toy>"}, "search": {"max_images": 64, "min_images": 32}}
    loaded, recipe = worker(family, use_gpu=True, **sections)
    assert loaded.warm.model.denoiser.device.type == "cuda"
    straight = finish(loaded, recipe, tmp_path / "straight")
    assert straight.status == "completed" and straight.best.score < 1

    loaded.handle(TrainJob(recipe, tmp_path / "resumed"))
    loaded.close_trials()
    resumed = finish(loaded, recipe, tmp_path / "resumed")
    assert resumed.best.score == pytest.approx(straight.best.score, abs=2e-3)  # CUDA's kernels aren't deterministic
    found = judge_weights(loaded, recipe, tmp_path / "straight")
    assert 0 <= found.drift < math.inf and (tmp_path / "straight" / "samples" / "00.png").exists()


@pytest.mark.parametrize(
    ("family", "precision"), [("sdxl", "fp16"), ("sd3", "bf16"), ("flux", "bf16"), ("edit", "fp16")]
)
def test_pictures_are_judged_and_their_parts_leave_the_card_again(worker, tmp_path, family, precision):
    samples = {"count": 2, "steps": 2, "likeness_model": str(tiny.dino(tmp_path / "dino"))}
    samples["prompts"] = [] if family == "edit" else ["sand", "snow"]
    train = {"mixed_precision": precision, "train_text_encoder": family == "sd3", "batch_size": 16}
    search = {"objective": "pictures", "max_images": 128, "min_images": 64}
    loaded, recipe = worker(family, use_gpu=True, train=train, search=search, samples=samples)
    [first] = loaded.handle(TrainJob(recipe, tmp_path)).judgements.values()
    assert first.likeness > 0 and "vae" not in loaded.warm.model.parts
    progress, judging = finish(loaded, recipe, tmp_path), loaded.warm.setup.judging
    kept, base = progress.judgements[progress.kept_images], loaded.warm.judge_for(judging).base.judgement
    as_trained, turned_off = (judge_weights(loaded, recipe, tmp_path, judging, strength) for strength in (1, 0))
    assert as_trained.likeness == pytest.approx(kept.likeness, abs=1e-3) and as_trained.drift > 10 * turned_off.drift
    assert turned_off.likeness == pytest.approx(base.likeness, abs=1e-3)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_trials_in_one_pass_score_as_they_do_alone(worker, tmp_path, precision):
    alone, recipe = worker("sdxl", use_gpu=True, train={"mixed_precision": precision})
    jobs = [TrainJob(recipe.model_copy(update=each), tmp_path / str(number)) for number, each in enumerate(UNLIKE)]
    expected = [finish(alone, job.recipe, job.folder / "alone").best.score for job in jobs]
    packed, _ = worker("sdxl", use_gpu=True, train={"mixed_precision": precision}, **PACKED)
    assert [each.best.score for each in together(packed, jobs)] == pytest.approx(expected, abs=2e-3)
