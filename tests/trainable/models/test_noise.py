"""The noise processes, against diffusers' own formulas."""

import diffusers
import diffusers.training_utils
import pytest
import torch

from trainable.config import Recipe
from trainable.models.noise import Diffusion, FlowMatching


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
