"""Each family against its stock pipeline and its formulas, and the contract that every family and method keeps."""

import math

import diffusers
import diffusers.training_utils
import pytest
import torch
from PIL import Image

from tests import tiny
from tests.support import finish
from trainable.config import Recipe
from trainable.data.images import fit
from trainable.data.order import Draw
from trainable.jobs import Inspect
from trainable.model import Batch
from trainable.noise import Diffusion, FlowMatching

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
def test_loss_falls_and_only_the_intended_weights_move(worker, family, method):
    loaded, recipe = worker(family, train=METHODS[method], data={"prompt": "a <toy>"})
    bench, model = loaded.bench, loaded.bench.model
    model.hold(model.family.clip_parts if recipe.trains_text else ())
    frozen = weights_of(model)
    with bench.training(recipe) as (_, trainer):
        before = weights_of(model)
        losses = [trainer.step(range(4), 1.0).loss for _ in range(6)]
        moved = {name for name, weight in weights_of(model).items() if not torch.equal(weight, before[name])}
        assert ("vae" in model.parts, "text_encoder" in model.parts, model.family.t5 in model.parts) == (
            False,
            recipe.trains_text,
            False,
        )

    assert losses[-1] < losses[0]
    denoiser, clips = {model.family.denoiser}, set(model.family.clips)
    assert {name.split(".")[0] for name in moved} == {"lora+text": denoiser | clips, "textual_inversion": clips}.get(
        method, denoiser
    )
    assert all({"full": "", "textual_inversion": ".new.weight"}.get(method, ".lora_") in name for name in moved)
    torch.testing.assert_close(weights_of(model), frozen, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("family", "train"),
    [
        ("ddpm", TOKEN),
        ("sd3", TOKEN),
        ("flux", TOKEN),
        ("ddpm", {"train_text_encoder": True}),
        ("sd", {"method": "full", "train_text_encoder": True}),
        ("flux", {"snr_gamma": 5}),
        ("sd", {"weighting_scheme": "cosmap"}),
        ("sd", {"lora_targets": ["to_q", "nothing"]}),
        ("sd", {"lora_targets": ".*attn1"}),
    ],
)
def test_check_refuses_an_unsupported_pairing(sweep_file, cli, family, train):
    output = cli("check", sweep_file(family, train=train, data={"prompt": "a <toy>"}), status=2)
    assert any(f": train.{key}: " in output for key in train)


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
    ours, example = loaded.bench.model, loaded.bench.setup.dataset.training[0]
    width, height = example.size
    assert (width > height) == (family != "ddpm")
    batch = loaded.bench.cache.batch([Draw(example, 0.5, 1)])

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
    return fit(path, None, size).image


@pytest.mark.parametrize("family", ["sd", "sdxl", "sd3", "flux"])
@torch.no_grad()
def test_latents_are_what_the_stock_pipeline_would_decode(worker, model, family):
    loaded, _ = worker(family)
    pipeline, example = (
        diffusers.DiffusionPipeline.from_pretrained(model(family)),
        loaded.bench.setup.dataset.training[0],
    )
    clean = loaded.bench.cache.batch([Draw(example, 0.5, 7)]).clean
    posterior = pipeline.vae.encode(pipeline.image_processor.preprocess(fitted(example.path, example.size))).latent_dist
    jitter = torch.randn(2, *clean.shape[1:], generator=torch.Generator().manual_seed(7))[0]
    unscaled = clean / pipeline.vae.config.scaling_factor + (pipeline.vae.config.shift_factor or 0)
    torch.testing.assert_close(unscaled, posterior.mean + posterior.std * jitter, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_flux_unpacks_its_output_as_the_stock_pipeline_does(worker):
    loaded, recipe = worker("flux")
    model, outputs = loaded.bench.model, []
    batch = loaded.bench.cache.batch([Draw(loaded.bench.setup.dataset.training[0], 0.5, 1)])
    wide = Batch(*torch.randn(2, 1, 16, 4, 8), batch.levels, batch.given, batch.prompts)
    with model.denoiser.register_forward_hook(lambda _, __, output: outputs.append(output.sample)):
        prediction, _ = model.predict(wide, recipe)
    assert torch.equal(prediction, diffusers.FluxPipeline._unpack_latents(outputs[0], 4, 8, 1))


@pytest.mark.parametrize("prediction_type", ["epsilon", "v_prediction"])
def test_diffusion_targets_and_min_snr_weights(prediction_type):
    scheduler = diffusers.DDPMScheduler(prediction_type=prediction_type, rescale_betas_zero_snr=True)
    process, (clean, noise), steps = (
        Diffusion(scheduler.config, "cpu"),
        torch.randn(2, 3, 4, 2, 2),
        torch.tensor([10, 500, 999]),
    )
    noisy, timesteps, target = process.add_noise(clean, noise, levels := (steps + 0.5) / 1000)
    assert torch.equal(timesteps, steps)
    torch.testing.assert_close(noisy, scheduler.add_noise(clean, noise, steps))
    torch.testing.assert_close(
        target, noise if prediction_type == "epsilon" else scheduler.get_velocity(clean, noise, steps)
    )
    snr = diffusers.training_utils.compute_snr(scheduler, steps)
    expected = snr.clamp(max=5) / (snr if prediction_type == "epsilon" else snr + 1)
    expected = expected.nan_to_num(1.0)  # the last has zero SNR
    torch.testing.assert_close(process.weights(levels, Recipe(snr_gamma=5)), expected)


@pytest.mark.parametrize("scheme", ["none", "logit_normal", "mode", "sigma_sqrt", "cosmap"])
def test_flow_targets_densities_and_weights(scheme):
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0)
    process, recipe = FlowMatching(scheduler.config, "cpu"), Recipe(weighting_scheme=scheme, logit_mean=0.5)
    sigmas = process.training_levels((torch.arange(20_000) + 0.5) / 20_000, recipe)
    torch.manual_seed(0)
    drawn = diffusers.training_utils.compute_density_for_timestep_sampling(scheme, 20_000, 0.5, 1.0, 1.29)
    theirs, quartiles = scheduler.sigmas[(drawn * 1000).long().clamp(max=999)], torch.tensor([0.25, 0.5, 0.75])
    torch.testing.assert_close(sigmas.quantile(quartiles), theirs.quantile(quartiles), atol=0.01, rtol=0)
    torch.testing.assert_close(
        process.weights(sigmas, recipe), diffusers.training_utils.compute_loss_weighting_for_sd3(scheme, sigmas)
    )

    clean, noise = torch.randn(2, 1, 4, 2, 2)
    noisy, timesteps, target = process.add_noise(clean, noise, torch.tensor([0.25]))
    torch.testing.assert_close(
        (noisy, timesteps, target), (0.75 * clean + 0.25 * noise, torch.tensor([250.0]), noise - clean)
    )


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
def test_half_precision_trains_fp32_weights_and_draws_samples(worker, tmp_path, family, method, precision):
    train = METHODS[method] | {"mixed_precision": precision, "gradient_checkpointing": True}
    loaded, recipe = worker(family, train=train, search={"max_images": 8}, data={"prompt": "a <toy>"})
    frozen = {"bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    assert loaded.bench.model.denoiser.dtype == (torch.float32 if method == "full" else frozen)
    with loaded.bench.training(recipe) as (adapter, _):
        assert {weight.dtype for weight in adapter.parameters.values()} == {torch.float32}
    assert finish(loaded, recipe, tmp_path).best.score != 1
    found = loaded.handle(Inspect(recipe, tmp_path, ("a toy",), 2, None))
    assert 0 <= found.drift < math.inf
    assert (found.drift == 0) == (method == "textual_inversion")  # unrelated prompts lack the token
    assert Image.open(tmp_path / "samples" / "00.png").size == (16, 16)


def test_prior_preservation_draws_class_images_once_and_does_not_count_them(worker, tmp_path):
    data = {"class_prompt": "a toy", "num_class_images": 2}
    loaded, recipe = worker("sd", data=data)
    drawn = {path: path.stat().st_mtime_ns for path in (tmp_path / "results").rglob("*.png")}
    assert len(drawn) == 2

    def first_step(weight):
        with loaded.bench.training(recipe.model_copy(update={"prior_loss_weight": weight})) as (_, trainer):
            return trainer.step(range(2), 1.0)

    alone, once, twice = map(first_step, (0, 1, 2))
    assert alone.loss == pytest.approx(alone.losses.mean()) and len(once.losses) == 2
    assert twice.loss - once.loss == pytest.approx(once.loss - alone.loss, rel=1e-4) and once.loss > alone.loss
    assert worker("sd", data=data)[0].bench.encoded == 0
    assert drawn == {path: path.stat().st_mtime_ns for path in (tmp_path / "results").rglob("*.png")}
