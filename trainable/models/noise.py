"""The forward processes: how an image is noised, what the denoiser should answer, and how its error is weighted.

A noise level runs from 0 (clean) to 1 (pure noise) in both.
"""

import math
from typing import Any, NamedTuple, Protocol

import torch
from diffusers import DDPMScheduler
from torch import Tensor

from trainable.config import Recipe


class Noised(NamedTuple):
    """What a denoiser is given, and what it should answer."""

    noisy: Tensor
    timesteps: Tensor
    target: Tensor


class NoiseProcess(Protocol):
    """How a family adds noise to an image, and weighs the loss at each level."""

    def training_levels(self, quantiles: Tensor, recipe: Recipe) -> Tensor:
        """Turns evenly spread numbers into the levels that the recipe trains at."""

    def add_noise(self, clean: Tensor, noise: Tensor, levels: Tensor) -> Noised:
        """Mixes each clean example with its noise, at its own level."""

    def weights(self, levels: Tensor, recipe: Recipe) -> Tensor:
        """Returns what training multiplies the loss by at each level."""


class Diffusion:
    """The diffusion process of Ho et al. 2020, with noise, velocity or sample targets."""

    def __init__(self, scheduler_config: Any, device: torch.device) -> None:
        scheduler = DDPMScheduler.from_config(scheduler_config)
        self.signal_power = scheduler.alphas_cumprod.to(device)
        self.prediction_type = scheduler.config.prediction_type

    def training_levels(self, quantiles: Tensor, recipe: Recipe) -> Tensor:
        return quantiles

    def add_noise(self, clean: Tensor, noise: Tensor, levels: Tensor) -> Noised:
        timesteps = self._timesteps(levels)
        power = self.signal_power[timesteps].view(-1, 1, 1, 1)
        alpha, sigma = power.sqrt(), (1 - power).sqrt()
        targets = {"epsilon": noise, "v_prediction": alpha * noise - sigma * clean, "sample": clean}
        return Noised(alpha * clean + sigma * noise, timesteps, targets[self.prediction_type])

    def weights(self, levels: Tensor, recipe: Recipe) -> Tensor:
        """Returns the Min-SNR weights (Hang et al. 2023), in forms that stay finite at zero SNR."""
        if recipe.snr_gamma is None:
            return torch.ones_like(levels)
        power = self.signal_power[self._timesteps(levels)]
        snr = power / (1 - power)
        if self.prediction_type == "epsilon":
            return (recipe.snr_gamma / snr).clamp(max=1)
        capped = snr.clamp(max=recipe.snr_gamma)
        if self.prediction_type == "v_prediction":
            return capped / (snr + 1)
        return capped

    def _timesteps(self, levels: Tensor) -> Tensor:
        steps = len(self.signal_power)
        return (levels * steps).long().clamp(max=steps - 1)


class FlowMatching:
    """Rectified flow, with the densities and weights of Esser et al. 2024, section 3.1."""

    def __init__(self, scheduler_config: Any, device: torch.device) -> None:
        self.steps = scheduler_config["num_train_timesteps"]
        if scheduler_config.get("use_dynamic_shifting"):  # a model that shifts by image size (Flux) trains unshifted
            self.shift = 1.0
        elif scheduler_config.get("_class_name", "").startswith("FlowMatch"):  # whose config may keep UniPC's key too
            self.shift = scheduler_config["shift"]
        else:
            self.shift = scheduler_config.get("flow_shift") or scheduler_config.get("shift", 1.0)

    def training_levels(self, quantiles: Tensor, recipe: Recipe) -> Tensor:
        sigmas = quantiles
        # As in diffusers' scripts, the densities count from the noisy end: a positive logit_mean means less noise.
        if recipe.weighting_scheme == "logit_normal":
            sigmas = torch.sigmoid(recipe.logit_std * torch.special.ndtri(quantiles) - recipe.logit_mean)
        elif recipe.weighting_scheme == "mode":
            sigmas = quantiles + recipe.mode_scale * (torch.cos(math.pi * quantiles / 2) ** 2 - 1 + quantiles)
        shift = recipe.flow_shift or self.shift
        sigmas = sigmas.clamp(1 / self.steps, 1)
        return shift * sigmas / (1 + (shift - 1) * sigmas)

    def add_noise(self, clean: Tensor, noise: Tensor, levels: Tensor) -> Noised:
        sigmas = levels.view(-1, *[1] * (clean.ndim - 1))
        return Noised(torch.lerp(clean, noise, sigmas), levels * self.steps, noise - clean)

    def weights(self, levels: Tensor, recipe: Recipe) -> Tensor:
        weights = torch.ones_like(levels)
        if recipe.weighting_scheme == "sigma_sqrt":
            weights = levels**-2
        elif recipe.weighting_scheme == "cosmap":
            weights = 2 / (math.pi * (1 - 2 * levels + 2 * levels**2))
        if recipe.precondition_outputs:  # an error in the predicted clean image is σ times the error in the velocity
            return weights * levels**2
        return weights
