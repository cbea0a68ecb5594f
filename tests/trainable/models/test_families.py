"""Each family against its stock pipeline and its formulas, and the contract that every family and method keeps."""

import inspect
import math

import diffusers
import diffusers.training_utils
import numpy as np
import pytest
import torch
from diffusers.pipelines.flux2.image_processor import Flux2ImageProcessor
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit, pipeline_qwenimage_edit_plus
from PIL import Image

from tests.support import tiny
from tests.support.plans import finish, judge_weights
from trainable.cache.encodings import Prompt, squared
from trainable.data.images import fit, open_image
from trainable.data.order import Draw
from trainable.messages import Sampling
from trainable.models.families.qwen_edit import mark_picture_tokens
from trainable.models.model import Batch
from trainable.registry.families import FAMILIES
from trainable.training.step import step_alone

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
    "flux2": ["lora"],
    "flux2_klein": ["lora", "full"],
    "flux3_klein": ["lora", "full"],
    "z_image": ["lora", "full"],
    "qwen_image": ["lora", "full"],
    "krea2": ["lora", "full"],
    "qwen_image21": ["lora", "full"],
    "anima": ["lora", "full"],
    "flux2_klein_edit": ["lora"],
    "krea2_edit": ["lora"],
    "kontext": ["lora", "lora+text"],
    "qwen_edit": ["lora"],
    "qwen_edit_plus": ["lora"],
    "wan": ["lora", "full"],
    "wan_i2v": ["lora"],
}
VIDEO = [name for name, family in FAMILIES.items() if family.frames_a_second]  # test_wan.py has them on clips
OF_THEIR_OWN = ("anima", "qwen_image21", "krea2_edit", "flux3_klein")  # which test_newest_families.py has
FLOWS = [name for name, family in FAMILIES.items() if family.is_flow]


def test_every_family_is_under_contract():
    assert FAMILIES.keys() < CONTRACT.keys()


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
    with warm.training(recipe) as (adapter, trainer):

        def with_the_adapters():
            beside = adapter.parameters if adapter.bypass else {}
            return weights_of(model) | {name: weight.detach().clone() for name, weight in beside.items()}

        before = with_the_adapters()
        losses = [step_alone(trainer, range(4)).loss for _ in range(6)]
        moved = {name for name, weight in with_the_adapters().items() if not torch.equal(weight, before[name])}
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
    named = dict(zip(("sample", "timestep", "text"), args, strict=False)) | kwargs
    named |= kwargs.get("added_cond_kwargs") or {}
    if (mask := named.pop("encoder_attention_mask", None)) is not None:  # we drop the rows that Krea masks
        named["encoder_hidden_states"] = named["encoder_hidden_states"][mask]
        named["position_ids"] = named["position_ids"][int((~mask).sum()) :]
    named |= {name: torch.as_tensor(each[0]) for name, each in named.items() if isinstance(each, list)}
    return {name: value.float().squeeze() for name, value in named.items() if torch.is_tensor(value)}


def keep_sources_at(size, monkeypatch):
    """Qwen's edit pipelines would make a megapixel of them."""
    monkeypatch.setattr(pipeline_qwenimage_edit, "calculate_dimensions", lambda *_: (*size, None))
    monkeypatch.setattr(pipeline_qwenimage_edit_plus, "calculate_dimensions", lambda *_: size)
    monkeypatch.setattr(Flux2ImageProcessor, "check_image_input", lambda *_: None)  # which wants 64 pixels


def unguided(family):
    passes = FAMILIES[family].sampling_passes if family in FAMILIES else 2
    if family.startswith("qwen"):
        return {}
    return {"guidance_scale": 3.5 if passes == 1 else 0 if family in ("z_image", "krea2") else 1}


@pytest.fixture
def beside_the_stock_pipeline(worker, model, tmp_path, monkeypatch):
    """Our model, its recipe, a batch of one wide example, and a call of the stock pipeline from that batch's noise."""

    def both(family):
        edits, size = family in FAMILIES and FAMILIES[family].edits, (16, 16) if family == "ddpm" else (24, 8)
        for seed, folder in enumerate(["pairs/source", "pairs/target"] if edits else ["images"]):
            tiny.pictures(tmp_path / folder, 2, size, seed)
        keep_sources_at((32, 8), monkeypatch)
        embeds_guidance = family in FAMILIES and "guidance_scale" in FAMILIES[family].keys
        loaded, recipe = worker(
            family, data={"aspect_buckets": True}, train=unguided(family) if embeds_guidance else {}
        )
        example, pipeline = loaded.warm.setup.dataset.training[0], tiny.stock(model(family))
        width, height = example.size
        assert (width > height) == (family != "ddpm")
        batch = loaded.warm.cache.batch([Draw(example, 0.5, 1)])
        options = {"prompt": example.caption, "latents": batch.noise, "output_type": "latent"} | unguided(family)
        options |= {"image": fitted(example.source, example.size)} if edits else {}
        options |= {"image_guidance_scale": 1.0} if family == "edit" else {"height": height, "width": width}
        if family == "ddpm":
            options = {"generator": torch.Generator().manual_seed(0)}
        elif family == "sdxl":  # 24 × 8 covers 32 × 8 at 32 × 10.7
            options |= {"original_size": (8, 24), "crops_coords_top_left": (1, 0)}
        elif family.startswith("flux2"):
            options["latents"] = pipeline._patchify_latents(batch.noise)
        elif hasattr(pipeline, "_pack_latents"):
            options["latents"] = pipeline._pack_latents(batch.noise, *batch.noise.shape)
        if family == "kontext":
            options |= {"max_area": width * height, "_auto_resize": False}
        return loaded.warm, recipe, batch, pipeline, options | {"num_inference_steps": 2}

    return both


@pytest.mark.parametrize("family", [name for name in CONTRACT if name not in FLOWS])
@torch.no_grad()
def test_a_unet_gets_what_the_stock_pipeline_gives_it(beside_the_stock_pipeline, family):
    warm, recipe, batch, pipeline, options = beside_the_stock_pipeline(family)
    ours, stock = warm.model, denoiser_inputs(pipeline.unet, lambda: pipeline(**options))
    noisy, timesteps = stock["sample"][None] if family == "ddpm" else batch.noise, stock["timestep"].view(1)
    torch.testing.assert_close(
        denoiser_inputs(ours.denoiser, lambda: ours.code.predict(ours.denoiser, noisy, timesteps, batch.given, recipe)),
        stock,
    )


@pytest.mark.parametrize("family", [name for name in FLOWS if name not in (*VIDEO, *OF_THEIR_OWN)])
@torch.no_grad()
def test_a_flow_takes_the_stock_pipelines_inputs_and_its_step_and_lands_on_the_image(beside_the_stock_pipeline, family):
    warm, recipe, batch, pipeline, options = beside_the_stock_pipeline(family)
    ours, decoded, predictions = warm.model, [], []
    pipeline.scheduler.register_to_config(shift_terminal=None)  # which a single step has no room for

    def decode(latents, **_):
        decoded.append(latents.squeeze())
        return (latents[:, :3],)

    pipeline.vae.decode, options = decode, options | {"num_inference_steps": 1, "output_type": "pt"}
    pure_noise = Batch(batch.clean, batch.noise, torch.ones(1), batch.given, [])
    torch.testing.assert_close(
        denoiser_inputs(ours.denoiser, lambda: predictions.extend(ours.predict(pure_noise, recipe))),
        denoiser_inputs(pipeline.transformer, lambda: pipeline(**options)),
        atol=1e-4,
        rtol=1e-4,
    )
    # What the pipeline hands its VAE undoes the normalisation. So does this, only if ours is the same.
    pixels = pipeline.image_processor.preprocess(warm.setup.dataset.training[0].picture().image)
    posterior = pipeline.vae.encode(pixels[:, :, None] if hasattr(pipeline.vae, "z_dim") else pixels).latent_dist
    mean, std = posterior.mean.squeeze(), posterior.std.squeeze()
    cached = warm.cache._image(warm.setup.dataset.training[0])

    def as_the_vae_takes_it(clean):
        return mean + std * (clean[0] - cached["mean"]) / cached["std"]

    prediction, target = predictions
    torch.testing.assert_close(as_the_vae_takes_it(batch.noise - prediction), decoded[0], atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(batch.noise - target, batch.clean)


@pytest.mark.parametrize("family", FLOWS)
@torch.no_grad()
def test_a_captions_loss_is_the_same_alone_and_beside_a_longer_one(worker, tmp_path, family):
    edits = FAMILIES[family].edits
    for seed, folder in enumerate(["pairs/source", "pairs/target"] if edits else ["images"]):
        images = tiny.pictures(tmp_path / folder, 2, seed=seed)
    (images / "0.txt").write_text("a toy"), (images / "1.txt").write_text("a toy on a very long sofa, " * 2)
    loaded, recipe = worker(family, data={"validation": 0})
    draws = [Draw(each, 0.5, 1) for each in loaded.warm.setup.dataset.training]
    together, *alone = (
        loaded.warm.model.losses(loaded.warm.cache.batch(each), recipe) for each in (draws, draws[:1], draws[1:])
    )
    torch.testing.assert_close(together, torch.cat(alone), atol=0, rtol=2e-6)


def fitted(path, size):
    return fit(open_image(path), None, size).image


@pytest.mark.parametrize("family", ["sd", "sdxl"])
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
    with loaded.warm.training(recipe) as (adapter, trainer):
        assert {weight.dtype for weight in adapter.parameters.values()} == {torch.float32}
        losses = [step_alone(trainer, range(2)).loss for _ in range(6)]
    assert losses[-1] < losses[0]
    finish(loaded, recipe, tmp_path)
    found = judge_weights(loaded, recipe, tmp_path)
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
            return step_alone(trainer, range(2))

    alone, once, twice = map(first_step, (0, 1, 2))
    assert alone.loss == pytest.approx(alone.losses.mean()) and len(once.losses) == 2
    assert twice.loss - once.loss == pytest.approx(once.loss - alone.loss, rel=1e-4) and once.loss > alone.loss
    assert worker("sd", data=data)[0].warm.encoded == 0
    assert drawn == {path: path.stat().st_mtime_ns for path in (tmp_path / "results").rglob("*.png")}


@pytest.mark.parametrize(
    "family", [name for name, family in FAMILIES.items() if family.reads_text and name not in (*VIDEO, *OF_THEIR_OWN)]
)
def test_samples_from_cached_text_are_the_stock_pipelines(worker, model, family, monkeypatch):
    keep_sources_at((16, 16), monkeypatch)
    warm, prompts, pipeline = worker(family)[0].warm, ["a toy", "wet sand"], tiny.stock(model(family))
    starts, takes = warm.setup.dataset.training[:2], inspect.signature(pipeline.__call__).parameters
    is_guided = FAMILIES[family].sampling_passes > 1 and "negative_prompt" in takes
    for negative in [None, "blurry"] if is_guided else [None]:
        warm.cache.fill_text(Prompt(text, squared(each, 16)) for text in (*prompts, negative or "") for each in starts)
        ours = warm.cache.draw(prompts, [1, 2], 16, Sampling(2, None, negative), starts)
        assert warm.model.parts.keys() == {warm.model.family.denoiser, "vae"}
        for seed, (prompt, start, picture) in enumerate(zip(prompts, starts, ours, strict=True), 1):
            options = {"height": 16, "width": 16, "max_area": 256, "_auto_resize": False}
            options |= {"image": fitted(start.source, (16, 16))} if start.source else {}
            options |= {"negative_prompt": negative or ""} if negative or family.startswith("qwen") else {}
            options |= {"num_inference_steps": 2, "generator": torch.Generator().manual_seed(seed)}
            [stock] = pipeline(prompt=prompt, **{name: each for name, each in options.items() if name in takes}).images
            assert np.abs(np.array(picture, int) - np.array(stock, int)).max() <= 1


@torch.no_grad()
def test_qwens_encoder_is_told_the_picture_tokens_as_its_own_processor_would(model):
    pipeline = tiny.stock(model("qwen_edit"))
    text = pipeline.prompt_template_encode.format("a toy")
    given = dict(pipeline.processor(text=[text], images=Image.new("RGB", (56, 56)), return_tensors="pt"))
    marks = given.pop("mm_token_type_ids")
    assert (
        marks.any()
        and marks.tolist() == mark_picture_tokens(pipeline.text_encoder, (), given)[1]["mm_token_type_ids"].tolist()
    )


def test_an_edits_source_is_encoded_whole_and_only_its_sample_decoded_in_tiles(worker, monkeypatch):
    monkeypatch.setattr("trainable.models.model.TILE_SIDE", 8)
    warm, tiled = worker("edit")[0].warm, []
    for name in ("_tiled_encode", "tiled_decode"):
        real = getattr(diffusers.AutoencoderKL, name)
        monkeypatch.setattr(
            diffusers.AutoencoderKL, name, lambda *a, real=real, **k: tiled.append(real.__name__) or real(*a, **k)
        )
    example = warm.setup.dataset.validation[0]
    warm.cache.draw([example.caption], [0], 16, Sampling(1), [example])
    assert tiled == ["tiled_decode"]
