"""Each family against its stock pipeline and its formulas, and the contract that every family and method keeps."""

import math

import diffusers
import diffusers.training_utils
import numpy as np
import pytest
import torch
from PIL import Image

from tests.support import tiny
from tests.support.plans import finish
from trainable.data.images import fit, open_image
from trainable.data.order import Draw
from trainable.messages import Inspect, Sampling
from trainable.models.model import Batch

TOKEN = {"method": "textual_inversion", "placeholder_token": "<toy>", "initializer_token": "toy", "num_vectors": 2}
METHODS = {
    "lora": {"learning_rate": 0.01},
    "lora+text": {"learning_rate": 0.01, "train_text_encoder": True, "text_encoder_lr": 0.003},
    "full": {"method": "full", "learning_rate": 0.001},
    "textual_inversion": TOKEN | {"learning_rate": 0.003},
}


CONTRACT = {
    "ddpm": ["lora", "full"],
    "sd": list(METHODS),
    "sd-velocity": ["lora"],
    "edit": list(METHODS),
    "sdxl": list(METHODS),
    "sd3": ["lora", "lora+text", "full"],
    "flux": ["lora", "lora+text", "full"],
}


def weights_of(model):
    parts = {name: part for name, part in model.parts.items() if isinstance(part, torch.nn.Module)}
    return {
        f"{name}.{key}": weight.detach().clone()
        for name, part in parts.items()
        for key, weight in part.state_dict().items()
    }


@pytest.mark.parametrize(("family", "method"), [(family, method) for family in CONTRACT for method in CONTRACT[family]])
@pytest.mark.slow
def test_loss_falls_and_only_the_intended_weights_move(worker, family, method):
    loaded, recipe = worker(family, train=METHODS[method], data={"prompt": "a <toy>"})
    warm, model = loaded.warm, loaded.warm.model
    model.trains_text = recipe.trains_text
    model.enter("training")
    frozen = weights_of(model)
    denoiser, clips = {model.family.denoiser}, {encoder.part for encoder in model.family.trainable_encoders}
    with warm.training(recipe) as (_, trainer):
        before = weights_of(model)
        losses = [trainer.step(range(4), 1.0).loss for _ in range(6)]
        moved = {name for name, weight in weights_of(model).items() if not torch.equal(weight, before[name])}
        assert {name for name in model.parts if name.startswith(("vae", "text"))} == (
            clips if recipe.trains_text else set()
        )

    assert losses[-1] < losses[0]
    assert {name.split(".")[0] for name in moved} == {"lora+text": denoiser | clips, "textual_inversion": clips}.get(
        method, denoiser
    )
    assert all({"full": "", "textual_inversion": ".new.weight"}.get(method, ".lora_") in name for name in moved)
    torch.testing.assert_close(weights_of(model), frozen, rtol=0, atol=0)


def denoiser_inputs(denoiser, call):
    """Every tensor of the first forward call, by its argument's name."""
    seen = []
    with denoiser.register_forward_pre_hook(lambda _, args, kwargs: seen.append((args, kwargs)), with_kwargs=True):
        call()
    args, kwargs = seen[0]
    named = dict(zip(("sample", "timestep"), args, strict=False)) | kwargs | (kwargs.get("added_cond_kwargs") or {})
    return {name: value.float().squeeze() for name, value in named.items() if torch.is_tensor(value)}


@pytest.mark.parametrize("family", CONTRACT)
@torch.no_grad()
def test_the_denoiser_gets_what_the_stock_pipeline_gives_it(worker, model, family, tmp_path):
    size = (16, 16) if family == "ddpm" else (24, 8)
    for seed, folder in enumerate(["pairs/source", "pairs/target"] if family == "edit" else ["images"]):
        tiny.pictures(tmp_path / folder, size=size, seed=seed)
    guidance = {"guidance_scale": 3.5} if family == "flux" else {}
    loaded, recipe = worker(family, data={"aspect_buckets": True}, train=guidance)
    ours, example = loaded.warm.model, loaded.warm.setup.dataset.training[0]
    width, height = example.size
    assert (width > height) == (family != "ddpm")
    batch = loaded.warm.cache.batch([Draw(example, 0.5, 1)])

    pipeline = diffusers.DiffusionPipeline.from_pretrained(model(family))
    options = {
        "prompt": example.caption,
        "latents": batch.noise,
        "guidance_scale": 1.0,
        "output_type": "latent",
    } | guidance
    if family == "ddpm":
        options = {"generator": torch.Generator().manual_seed(0)}
    elif family == "edit":
        options |= {"image": fitted(example.source, example.size), "image_guidance_scale": 1.0}
    else:
        options |= {"height": height, "width": width}
    if family == "sdxl":
        options |= {"original_size": (8, 24), "crops_coords_top_left": (1, 0)}  # 24 × 8 covers 32 × 8 at 32 × 10.7
    if family == "flux":
        options["latents"] = pipeline._pack_latents(batch.noise, 1, *batch.noise.shape[1:])
    stock = denoiser_inputs(getattr(pipeline, ours.family.denoiser), lambda: pipeline(num_inference_steps=2, **options))

    noisy = stock["sample"][None] if family == "ddpm" else batch.noise
    timesteps = stock["timestep"].view(1) * (1000 if family == "flux" else 1)
    torch.testing.assert_close(
        denoiser_inputs(ours.denoiser, lambda: ours.code.predict(ours.denoiser, noisy, timesteps, batch.given, recipe)),
        stock,
    )


def fitted(path, size):
    return fit(open_image(path), None, size).image


@pytest.mark.parametrize("family", ["sd", "sdxl", "sd3", "flux"])
@torch.no_grad()
def test_latents_are_what_the_stock_pipeline_would_decode(worker, model, family):
    loaded, _ = worker(family)
    pipeline, example = (
        diffusers.DiffusionPipeline.from_pretrained(model(family)),
        loaded.warm.setup.dataset.training[0],
    )
    clean = loaded.warm.cache.batch([Draw(example, 0.5, 7)]).clean
    posterior = pipeline.vae.encode(pipeline.image_processor.preprocess(fitted(example.path, example.size))).latent_dist
    jitter = torch.randn(2, *clean.shape[1:], generator=torch.Generator().manual_seed(7))[0]
    unscaled = clean / pipeline.vae.config.scaling_factor + (pipeline.vae.config.shift_factor or 0)
    torch.testing.assert_close(unscaled, posterior.mean + posterior.std * jitter, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_flux_unpacks_its_output_as_the_stock_pipeline_does(worker):
    loaded, recipe = worker("flux")
    model, outputs = loaded.warm.model, []
    batch = loaded.warm.cache.batch([Draw(loaded.warm.setup.dataset.training[0], 0.5, 1)])
    wide = Batch(*torch.randn(2, 1, 16, 4, 8), batch.levels, batch.given, batch.prompts)
    with model.denoiser.register_forward_hook(lambda _, __, output: outputs.append(output.sample)):
        prediction, _ = model.predict(wide, recipe)
    assert torch.equal(prediction, diffusers.FluxPipeline._unpack_latents(outputs[0], 4, 8, 1))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(
    ("family", "method"),
    [
        ("ddpm", "lora"),
        ("edit", "lora"),
        ("sdxl", "textual_inversion"),
        ("sd3", "lora+text"),
        ("flux", "lora"),
        ("sd", "full"),
    ],
)
@pytest.mark.slow
def test_half_precision_trains_fp32_weights_and_draws_samples(worker, tmp_path, family, method, precision):
    train = METHODS[method] | {"mixed_precision": precision, "gradient_checkpointing": True}
    loaded, recipe = worker(family, train=train, search={"max_images": 8}, data={"prompt": "a <toy>"})
    frozen = {"bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    assert loaded.warm.model.denoiser.dtype == (torch.float32 if method == "full" else frozen)
    with loaded.warm.training(recipe) as (adapter, _):
        assert {weight.dtype for weight in adapter.parameters.values()} == {torch.float32}
    assert finish(loaded, recipe, tmp_path).best.score != 1
    found = loaded.handle(Inspect(recipe, tmp_path, ("a toy",), Sampling(2), None))
    assert 0 <= found.drift < math.inf
    assert (found.drift == 0) == (method == "textual_inversion")  # unrelated prompts lack the token
    assert Image.open(tmp_path / "samples" / "00.png").size == (16, 16)


def test_prior_preservation_draws_class_images_once_and_does_not_count_them(worker, tmp_path):
    data = {"class_prompt": "a toy", "num_class_images": 2}
    loaded, recipe = worker("sd", data=data)
    drawn = {path: path.stat().st_mtime_ns for path in (tmp_path / "results").rglob("*.png")}
    assert len(drawn) == 2

    def first_step(weight):
        with loaded.warm.training(recipe.model_copy(update={"prior_loss_weight": weight})) as (_, trainer):
            return trainer.step(range(2), 1.0)

    alone, once, twice = map(first_step, (0, 1, 2))
    assert alone.loss == pytest.approx(alone.losses.mean()) and len(once.losses) == 2
    assert twice.loss - once.loss == pytest.approx(once.loss - alone.loss, rel=1e-4) and once.loss > alone.loss
    assert worker("sd", data=data)[0].warm.encoded == 0
    assert drawn == {path: path.stat().st_mtime_ns for path in (tmp_path / "results").rglob("*.png")}


@pytest.mark.parametrize("negative", [None, "blurry"])
@pytest.mark.parametrize("family", ["sd", "edit", "sdxl", "sd3", "flux"])
def test_samples_from_cached_text_are_the_stock_pipelines(worker, model, family, negative):
    warm, prompts = worker(family)[0].warm, ["a toy", "sand"]
    warm.cache.fill_text([*prompts, "blurry"])
    sources = [fitted(warm.setup.dataset.training[0].path, (16, 16))] * 2 if family == "edit" else []
    ours = warm.cache.draw(prompts, [1, 2], 16, Sampling(2, None, negative), sources)
    assert warm.model.parts.keys() == {warm.model.family.denoiser, "vae"}
    options = {"image": sources} if sources else {"height": 16, "width": 16}
    options |= {"negative_prompt": [negative] * 2} if negative and family != "flux" else {}
    generators = [torch.Generator().manual_seed(seed) for seed in (1, 2)]
    pipeline = diffusers.DiffusionPipeline.from_pretrained(model(family))
    stock = pipeline(prompt=prompts, num_inference_steps=2, generator=generators, **options).images
    assert np.abs(np.array(ours, int) - np.array(stock, int)).max() <= 1
