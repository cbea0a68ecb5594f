"""IP-Adapters, against the stock pipeline with the exported file loaded."""

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.search.output.test_export import documented
from tests.support import tiny
from tests.support.plans import finish, judge_weights
from tests.trainable.training.test_trial import assert_identical
from trainable.data.order import Draw
from trainable.messages import Sampling, TrainJob
from trainable.methods import attached
from trainable.training.memory_estimate import Footprint


@pytest.fixture
def ip_worker(worker, tmp_path):
    def load(family, train=None, **sections):
        kind = transformers.SiglipVisionModel if family == "sd3" else transformers.CLIPVisionModelWithProjection
        encoder = str(tiny.image_encoder(tmp_path / "encoder", kind))
        train = {"method": "ip_adapter", "learning_rate": 0.003} | (train or {})
        return worker(family, image_encoder=encoder, train=train, **sections)

    return load


@pytest.mark.parametrize("family", ["sd", "sdxl", "sd3"])
@pytest.mark.slow
def test_it_learns_resumes_and_loads_as_documented(ip_worker, model, tmp_path, family):
    loaded, recipe = ip_worker(family, {"gradient_checkpointing": True})
    warm, before = loaded.warm, loaded.warm.validate(recipe)
    first, last = finish(loaded, recipe, tmp_path / "straight").evaluations
    assert last.score < first.score and (warm.validate(recipe) == before).all()
    loaded.handle(TrainJob(recipe, tmp_path / "resumed"))
    loaded.close_trials()
    finish(loaded, recipe, tmp_path / "resumed")
    assert_identical(tmp_path / "straight", tmp_path / "resumed")

    file, start = tmp_path / "straight" / "ip_adapter.safetensors", warm.setup.dataset.validation[0]
    torch.manual_seed(1)
    weights = {name: each + 0.2 * torch.randn_like(each) for name, each in load_file(file).items()}
    save_file(weights, file)  # so few steps move a picture too little to see
    assert sum(map(torch.numel, weights.values())) == Footprint(warm.setup.model, 16).trained_weights(recipe)
    with attached(warm.model, recipe) as adapter:
        adapter.load(weights)
        ours, other = (
            np.array(warm.cache.draw([start.caption], [1], 16, Sampling(2), [each])[0], int)
            for each in (start, warm.setup.dataset.training[0])
        )
    pipe = tiny.stock(model(family))
    names = {"pipe": pipe, "folder": file.parent, "image_encoder": tmp_path / "encoder"}
    exec(documented("SiglipVisionModel" if family == "sd3" else "CLIPVisionModelWithProjection"), names)
    options = {"height": 16, "width": 16, "num_inference_steps": 2, "generator": torch.Generator().manual_seed(1)}
    stock = pipe(start.caption, ip_adapter_image=start.picture().image, **options).images[0]
    assert np.abs(ours - np.array(stock, int)).max() <= 1 < np.abs(ours - other).max()


@pytest.mark.parametrize("family", ["sd", "sd3"])
@pytest.mark.slow
def test_on_a_quantised_base_its_samples_are_judged_against_their_references(ip_worker, tmp_path, family):
    samples = {"count": 2, "steps": 1, "likeness_model": str(tiny.dino(tmp_path / "dino"))}
    search = {"objective": "pictures", "max_images": 4, "min_images": 2, "noise_levels": 1}
    loaded, recipe = ip_worker(family, {"quantize": "fp8", "mixed_precision": "bf16"}, samples=samples, search=search)
    [judgement], judging = finish(loaded, recipe, tmp_path).judgements.values(), loaded.warm.setup.judging
    assert len(loaded.warm.judge_for(judging).built_in.targets) == 2 and judgement.prompt_following is None
    assert judge_weights(loaded, recipe, tmp_path, judging).drift > 0


def test_a_reference_is_dropped_by_its_examples_own_number(ip_worker):
    loaded, recipe = ip_worker("sd", {"image_dropout": 0.3})
    draws = [Draw(loaded.warm.setup.dataset.training[0], 0.5, 1, dropout=each) for each in (0.14, 0.29, 0.31)]
    batch = loaded.warm.cache.batch(draws, recipe)
    assert batch.given["reference"].any(1).tolist() == [False, False, True]
    assert list(map(bool, batch.prompts)) == [False, True, True]


def test_an_adapter_that_starts_far_from_the_base_model_is_watched_from_where_it_starts(ip_worker, tmp_path):
    loaded, recipe = ip_worker("sd3", {"learning_rate": 0})
    denoiser = loaded.warm.model.denoiser

    def worse_with_an_adapter(_, given, output):
        output.sample *= 30 if getattr(denoiser, "image_proj", None) else 1

    denoiser.register_forward_hook(worse_with_an_adapter)
    trial = finish(loaded, recipe, tmp_path)
    assert trial.status == "completed" and trial.best.score > 20
