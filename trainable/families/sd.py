"""Stable Diffusion 1.x and 2.x."""

from torch import Tensor, nn

from trainable.config import Recipe
from trainable.families import Parts, Tensors, stages

encode_image = stages.encode_latents
generate = stages.text_to_image


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    return {"clip": stages.run_clip(parts, "text_encoder", prompts).last_hidden_state}


def predict(denoiser: nn.Module, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    return denoiser(noisy, timesteps, encoder_hidden_states=given["clip"]).sample
