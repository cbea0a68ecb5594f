"""Anima, Qwen-Image 2.1, FLUX 3 and edits with several sources, each against its stock pipeline where there is one."""

import numpy as np
import pytest
import torch

from tests.support import tiny
from tests.support.plans import plan_of
from tests.trainable.models.test_families import denoiser_inputs, keep_sources_at
from trainable.cache.encodings import Prompt, squared
from trainable.data.order import Draw
from trainable.errors import InputError
from trainable.messages import Sampling
from trainable.models.families import krea2, stages
from trainable.models.model import Batch


def call(pipeline, **options):
    if hasattr(pipeline, "blocks"):
        return pipeline(output="images", **options)
    return pipeline(**options).images


@pytest.mark.parametrize("family", ["anima", "qwen_image21"])
@torch.no_grad()
def test_a_step_from_our_prediction_lands_where_the_stock_pipelines_does(worker, model, tmp_path, family):
    tiny.pictures(tmp_path / "images", 2, (24, 8))
    loaded, recipe = worker(family, data={"aspect_buckets": True})
    warm, pipeline, decoded = loaded.warm, tiny.stock(model(family)), []
    example = warm.setup.dataset.training[0]
    batch, (width, height) = warm.cache.batch([Draw(example, 0.5, 1)]), example.size
    prediction, _ = warm.model.predict(Batch(batch.clean, batch.noise, torch.ones(1), batch.given, []), recipe)

    pipeline.vae.decode = lambda latents, **_: decoded.append(latents.squeeze()) or (latents[:, :3],)
    if family == "anima":
        pipeline.update_components(guider=pipeline.guider.new(guidance_scale=1))
    noise = batch.noise[:, :, None] if family == "anima" else batch.noise.flatten(2).transpose(1, 2)
    sizes = {"height": height, "width": width, "num_inference_steps": 1}
    call(pipeline, prompt=example.caption, latents=noise, output_type="pt", **sizes)

    image = example.picture().image.convert("RGB" if family == "anima" else "RGBA")
    posterior = pipeline.vae.encode(stages.video_pixels([image])[None]).latent_dist
    cached = warm.cache._image(example)
    deviations = ((batch.noise - prediction)[0] - cached["mean"]) / cached["std"]
    landed = posterior.mean.squeeze() + posterior.std.squeeze() * deviations
    torch.testing.assert_close(landed, decoded[0], atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_flux3_is_asked_in_training_as_its_stock_pipeline_asks_it_whatever_a_captions_length(worker, model, tmp_path):
    (tiny.pictures(tmp_path / "images", 2, (24, 8)) / "0.txt").write_text("a toy " * 20)
    loaded, recipe = worker("flux3_klein", data={"aspect_buckets": True, "validation": 0})
    warm, pipeline, decoded = loaded.warm, tiny.stock(model("flux3_klein")), []
    examples = warm.setup.dataset.training
    batch = warm.cache.batch([Draw(example, 0.5, 1) for example in examples])
    predictions, _ = warm.model.predict(Batch(batch.clean, batch.noise, torch.ones(2), batch.given, []), recipe)
    assert sorted(batch.given["text_mask"].sum(1)) == [80, 160]

    pipeline.vae.decode = lambda latents, **_: decoded.append(latents[0]) or (latents[:, :3],)
    pipeline.update_components(guider=pipeline.guider.new(guidance_scale=1))
    for example, noise, prediction in zip(examples, batch.noise, predictions, strict=True):
        sizes = {"width": example.size[0], "height": example.size[1], "num_inference_steps": 1}
        call(pipeline, prompt=example.caption, latents=torch.pixel_unshuffle(noise[None], 2), output_type="pt", **sizes)
        posterior, cached = stages.posterior(pipeline.vae, example.picture().image), warm.cache._image(example)
        landed = posterior.mean[0] + posterior.std[0] * (noise - prediction - cached["mean"]) / cached["std"]
        torch.testing.assert_close(landed, decoded[-1], atol=1e-3, rtol=1e-3)


def test_flux3s_distilled_model_is_known_by_its_config_and_draws_for_the_base(tiny_sweep, model):
    quick = str(model("flux3_klein-distilled"))
    assert plan_of(tiny_sweep("flux3_klein", samples={"model": quick})).file.samples.steps == 16
    assert "flux-3-image-klein-base" in " ".join(plan_of(tiny_sweep("flux3_klein-distilled")).warnings)


@pytest.mark.parametrize("family", ["anima", "qwen_image21", "flux3_klein", "flux3_klein-distilled"])
def test_samples_from_cached_text_are_the_stock_pipelines(worker, model, family):
    warm, prompts, pipeline = worker(family)[0].warm, ["a toy", "some wet sand"], tiny.stock(model(family))
    warm.cache.fill_text(map(Prompt, [*prompts, "blurry"]))
    ours = warm.cache.draw(prompts, [1, 2], 16, Sampling(2, 4, "blurry"))
    options = {"height": 16, "width": 16, "num_inference_steps": 2, "negative_prompt": "blurry"}
    options |= {"true_cfg_scale": 4} if family == "qwen_image21" else {}
    if family == "flux3_klein":
        pipeline.update_components(guider=pipeline.guider.new(guidance_scale=4))
    elif family == "flux3_klein-distilled":
        del options["negative_prompt"]
    for seed, (prompt, picture) in enumerate(zip(prompts, ours, strict=True), 1):
        [stock] = call(pipeline, prompt=prompt, generator=torch.Generator().manual_seed(seed), **options)
        colours, opacity = np.array(stock.convert("RGBA"))[..., :3], np.array(stock.convert("RGBA"))[..., 3:] / 255
        assert np.abs(np.array(picture) - (colours * opacity + 255 * (1 - opacity))).max() <= 2


@pytest.mark.parametrize("family", ["anima", "flux3_klein"])
def test_a_modular_pipeline_draws_through_a_lora_that_is_training(worker, family):
    loaded, recipe = worker(family, train={"mixed_precision": "bf16"})
    loaded.warm.cache.fill_text(map(Prompt, ["a toy", ""]))
    [before] = loaded.warm.cache.draw(["a toy"], [1], 16, Sampling(2))
    with loaded.warm.training(recipe) as (adapter, _):
        for weight in adapter.parameters.values():
            torch.nn.init.normal_(weight, std=0.5)
        [after] = loaded.warm.cache.draw(["a toy"], [1], 16, Sampling(2))
    assert np.abs(np.array(after, int) - np.array(before)).max() > 2


def pairs_with_a_tall_reference(folder):
    for seed, (side, size) in enumerate({"source": (24, 24), "Source 2": (8, 24), "target": (24, 24)}.items()):
        tiny.pictures(folder / side, 3, size, seed)


@pytest.mark.parametrize("family", ["flux2_klein_edit", "qwen_edit_plus"])
@torch.no_grad()
def test_several_sources_reach_the_denoiser_as_in_the_stock_pipeline(worker, model, tmp_path, monkeypatch, family):
    pairs_with_a_tall_reference(tmp_path / "pairs")
    keep_sources_at((16, 16), monkeypatch)
    loaded, recipe = worker(family)
    warm, example = loaded.warm, loaded.warm.setup.dataset.training[0]
    sources = example.picture().sources
    assert sources[0].size == (16, 16) and sources[1].height > sources[1].width

    warm.cache.fill_text(Prompt(text, squared(example, 16)) for text in (example.caption, ""))
    warm.model.enter("sampling")
    denoiser, batch = warm.model.denoiser, warm.cache.batch([Draw(example, 0.5, 1)])
    ours = denoiser_inputs(denoiser, lambda: warm.model.predict(batch, recipe))
    stock = denoiser_inputs(denoiser, lambda: warm.cache.draw([example.caption], [1], 16, Sampling(2), [example]))
    target_tokens = stages.tokens(batch.noise).shape[1]
    for inputs in (ours, stock):
        inputs |= {"hidden_states": inputs["hidden_states"][target_tokens:], "timestep": torch.zeros(())}
    torch.testing.assert_close(ours, stock, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_krea_modulates_its_sources_as_clean_and_samples_as_it_trains(worker, tmp_path):
    pairs_with_a_tall_reference(tmp_path / "pairs")
    loaded, recipe = worker("krea2_edit")
    warm, example, seen = loaded.warm, loaded.warm.setup.dataset.training[0], []
    warm.cache.fill_text(Prompt(text, squared(example, 16)) for text in (example.caption, ""))
    warm.model.enter("sampling")
    denoiser, batch = warm.model.denoiser, warm.cache.batch([Draw(example, 1.0, 1)])
    tokens = sum(stages.tokens(source).shape[1] for source in stages.sources_in(batch.given))
    with denoiser.transformer_blocks[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs)):
        for timestep in (1000.0, 0.0):
            krea2.predict(denoiser, batch.noise, torch.tensor([timestep]), batch.given, recipe)
        warm.model.predict(batch, recipe)
        warm.cache.draw([example.caption], [1], 16, Sampling(1), [example])
    noisy, clean, trained, sampled = seen[:4]
    torch.testing.assert_close(trained[1][:, :-tokens], noisy[1].expand_as(trained[1][:, :-tokens]))
    torch.testing.assert_close(trained[1][:, -tokens:], clean[1].expand(-1, tokens, -1))
    torch.testing.assert_close(sampled[0][:, -tokens:], trained[0][:, -tokens:])
    torch.testing.assert_close(sampled[1:3], trained[1:3])


@pytest.mark.parametrize("family", ["flux2_klein", "krea2"])
def test_pairs_make_an_edit_model_of_one_that_can_be_either(tiny_sweep, tmp_path, model, cli, family):
    assert plan_of(tiny_sweep(family)).model.family.name == family
    assert plan_of(tiny_sweep(f"{family}_edit")).model.family.name == f"{family}_edit"
    cli("init", model(family), tmp_path / "pairs", "--prompt", "paint it", "--output", "new.yaml")
    assert "teaches" in (tmp_path / "new.yaml").read_text()


def test_later_sources_may_be_named_in_the_metadata(tiny_sweep, tmp_path):
    tiny.pictures(tmp_path / "pairs", 6)
    rows = "File_Name,Source,Source 2,text\n0.png,1.png,2.png,a\n3.png,4.png,5.png,b\n"
    (tmp_path / "pairs" / "metadata.csv").write_text(rows)
    examples = plan_of(tiny_sweep("qwen_edit_plus", data={"validation": 0})).dataset.training
    assert sorted([path[-5] for path in example.source_paths] for example in examples) == [["1", "2"], ["4", "5"]]


def test_a_source_too_many_or_too_few_is_named(tiny_sweep, tmp_path):
    pairs_with_a_tall_reference(tmp_path / "pairs")
    with pytest.raises(InputError, match="has 2 source images, and Flux Kontext takes 1 at most"):
        plan_of(tiny_sweep("kontext"))
    (tmp_path / "pairs" / "Source 2" / "1.png").unlink()
    with pytest.raises(InputError, match=r"1\.png: has no image of the same name in source 2/"):
        plan_of(tiny_sweep("qwen_edit_plus"))
