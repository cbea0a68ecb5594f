"""Wan's six kinds against their stock pipelines, on clips."""

import numpy as np
import pytest
import torch
from diffusers import FlowMatchEulerDiscreteScheduler

from tests.support import tiny
from tests.support.plans import finish, judge_weights, plan_of
from tests.support.tiny_video import PIPELINES, clips
from tests.trainable.models.test_families import FLOWS, VIDEO, denoiser_inputs
from trainable.cache.encodings import Prompt
from trainable.data.order import Draw
from trainable.errors import InputError
from trainable.messages import Sampling
from trainable.models.families.stages import video_pixels
from trainable.models.model import Batch
from trainable.models.source import read_model
from trainable.registry.families import FAMILIES
from trainable.training.step import step_alone


@pytest.fixture
def on_clips(worker, tmp_path):
    def load(kind, **sections):
        folder = clips(tmp_path / "clips", 2, frames=9, rate=24 if "5b" in kind else 16)
        return worker(kind, data={"path": str(folder), "frames": 9, "validation": 0}, **sections)

    return load


def call_of(kind, example, **options):
    start = {"image": example.picture().image} if "i2v" in kind else {}
    return {"height": 16, "width": 16, "num_frames": 9, **start, **options}


@pytest.mark.parametrize("kind", PIPELINES)
@torch.no_grad()
def test_it_takes_the_stock_pipelines_inputs_and_its_step_and_lands_on_the_clip(on_clips, model, kind):
    loaded, recipe = on_clips(kind)
    ours, pipeline, example = loaded.warm.model, tiny.stock(model(kind)), loaded.warm.setup.dataset.training[0]
    batch, decoded, predictions = loaded.warm.cache.batch([Draw(example, 0.5, 1)]), [], []
    pipeline.scheduler.set_timesteps(1)
    level = pipeline.scheduler.timesteps / 1000
    pipeline.vae.decode = lambda latents, **_: decoded.append(latents[0]) or (latents[:, :3],)
    options = call_of(kind, example, latents=batch.noise, num_inference_steps=1, guidance_scale=1, output_type="pt")
    all_noise = Batch(batch.noise, batch.noise, level, batch.given, [])
    theirs = denoiser_inputs(pipeline.transformer, lambda: pipeline(prompt=example.caption, **options))
    own = denoiser_inputs(ours.denoiser, lambda: predictions.extend(ours.predict(all_noise, recipe)))
    own["timestep"] = own["timestep"].expand_as(theirs["timestep"])  # the 5B model's is the same for each token
    torch.testing.assert_close(own, theirs, atol=1e-4, rtol=1e-4)

    posterior = pipeline.vae.encode(video_pixels(example.picture().frames)[None]).latent_dist
    cached, stepped = (
        loaded.warm.cache._image(example),
        (batch.noise - pipeline.scheduler.sigmas[0] * predictions[0])[0],
    )
    as_the_vae_takes_it = posterior.mean[0] + posterior.std[0] * (stepped - cached["mean"]) / cached["std"]
    predicted = slice(1 if kind == "wan_i2v-5b" else 0, None)
    torch.testing.assert_close(as_the_vae_takes_it[:, predicted], decoded[0][:, predicted], atol=1e-3, rtol=1e-3)
    assert ("counted" in batch.given) == (kind == "wan_i2v-5b")


@pytest.mark.parametrize("kind", PIPELINES)
def test_samples_are_the_stock_pipelines(on_clips, model, kind):
    warm, pipeline, prompts = on_clips(kind)[0].warm, tiny.stock(model(kind)), ["a toy", "wet sand"]
    warm.cache.fill_text(map(Prompt, [*prompts, "blurry"]))
    starts = warm.setup.dataset.training
    ours = warm.cache.draw(prompts, [1, 2], 16, Sampling(3, None, "blurry", frames=9), starts)
    for seed, (prompt, start, clip) in enumerate(zip(prompts, starts, ours, strict=True), 1):
        options = call_of(kind, start, num_inference_steps=3, generator=torch.manual_seed(seed), output_type="pil")
        [stock] = pipeline(prompt=prompt, negative_prompt="blurry", **options).frames
        assert np.abs(np.array(clip.frames, int) - np.array(stock, int)).max() <= 1
        assert clip.rate == (24 if "5b" in kind else 16)


def test_each_expert_learns_only_from_its_own_noise_levels(on_clips):
    loaded, recipe = on_clips("wan-experts", train={"batch_size": 1})
    assert max(loaded.warm.held_out.levels) > 0.875
    with loaded.warm.training(recipe) as (adapter, trainer):
        for number in range(6):
            [level] = step_alone(trainer, range(number, number + 1)).levels
            taught = {name.partition(".")[0] for name, weight in adapter.parameters.items() if weight.grad.any()}
            assert taught == {"transformer" if level >= 0.875 else "transformer_2"}
        assert all(weight.any() for weight in adapter.parameters.values())
    example = loaded.warm.setup.dataset.training[0]
    draws = [Draw(example, level, 1) for level in (0.9, 0.3, 0.875)]
    with torch.no_grad():
        together, *alone = (
            loaded.warm.model.losses(loaded.warm.cache.batch(each), recipe) for each in (draws, *zip(draws))
        )
    torch.testing.assert_close(together, torch.cat(alone))


@pytest.mark.slow
@pytest.mark.parametrize("kind", PIPELINES)
def test_it_learns_quantised_offloaded_and_in_half_precision(on_clips, tmp_path, kind):
    train = {"quantize": "fp8", "offload_blocks": 1, "gradient_checkpointing": True, "mixed_precision": "bf16"}
    loaded, recipe = on_clips(kind, train=train | {"noise_offset": 0.1}, search={"max_images": 4, "min_images": 2})
    with loaded.warm.training(recipe) as (_, trainer):
        losses = [step_alone(trainer, range(2)).loss for _ in range(5)]
    assert losses[-1] < losses[0] and finish(loaded, recipe, tmp_path).status == "completed"
    assert judge_weights(loaded, recipe, tmp_path, loaded.warm.setup.judging).drift > 0


def test_the_shift_and_the_second_experts_guidance_are_the_stock_pipelines(on_clips, model):
    warm, pipeline = on_clips("wan-experts")[0].warm, tiny.stock(model("wan-experts"))
    warm.cache.fill_text(map(Prompt, ["a toy", ""]))

    def ours(**settings):
        [clip] = warm.cache.draw(["a toy"], [1], 16, Sampling(4, 4, frames=9, **settings))
        return np.array(clip.frames, int)

    pipeline.scheduler = pipeline.scheduler.from_config(pipeline.scheduler.config, flow_shift=7)
    options = {"num_inference_steps": 4, "guidance_scale": 4, "guidance_scale_2": 40, "output_type": "pil"}
    [stock] = pipeline(prompt="a toy", generator=torch.manual_seed(1), **call_of("wan", None, **options)).frames
    assert np.abs(ours(flow_shift=7, low_noise_guidance_scale=40) - np.array(stock, int)).max() <= 1
    for one_alone in ({"flow_shift": 7}, {"low_noise_guidance_scale": 40}):
        assert np.abs(ours(**one_alone) - np.array(stock, int)).max() > 1


@pytest.mark.parametrize(
    ("samples", "start"), [({}, "色调艳丽"), ({"negative_prompt": "blur"}, "blur"), ({"negative_prompt": ""}, "")]
)
def test_it_draws_with_its_makers_negative_prompt_unless_the_file_has_one(tiny_sweep, samples, start):
    plan = plan_of(tiny_sweep("wan", samples={"prompts": ["a toy on a beach"]} | samples))
    assert plan.judging.sampling.negative_prompt[:4] == plan.setup.negative_prompt[:4] == start


@pytest.mark.parametrize(("family", "key"), [("wan", "low_noise_guidance_scale"), ("sd", "flow_shift")])
def test_a_way_of_sampling_that_the_model_lacks_is_refused(tiny_sweep, family, key):
    with pytest.raises(InputError, match=f"samples.{key}: is for"):
        plan_of(tiny_sweep(family, samples={key: 3}))


def test_the_5b_model_gets_the_area_that_it_was_made_for(model):
    assert read_model(str(model("wan-5b"))).native_resolution ** 2 == pytest.approx(1280 * 704, rel=0.03)


@pytest.mark.parametrize("family", [name for name in FLOWS if name not in VIDEO and not FAMILIES[name].edits])
def test_the_sampling_shift_moves_the_noise_levels_of_every_other_flow_model_too(worker, family, monkeypatch):
    warm, levels = worker(family)[0].warm, []
    warm.cache.fill_text(map(Prompt, ["a toy", ""]))
    step = FlowMatchEulerDiscreteScheduler.step

    def noting_the_levels(scheduler, *arguments, **options):
        levels.append(scheduler.sigmas[1].item())
        return step(scheduler, *arguments, **options)

    monkeypatch.setattr(FlowMatchEulerDiscreteScheduler, "step", noting_the_levels)
    for shift in (1, 9):
        warm.cache.draw(["a toy"], [1], 16, Sampling(4, flow_shift=shift))
    assert levels[0] < 0.77 and levels[-1] > 0.85  # 0.75 and 0.96 by the formula, which Qwen-Image then stretches
