"""Krea 2."""

from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import pad

from trainable.config import Recipe
from trainable.models.families import Request, Tensors, qwen_image, stages
from trainable.models.noise import FlowMatching
from trainable.models.parts import Parts

Process = FlowMatching
collate = stages.stack_padded
encode_image = qwen_image.encode_image


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    """Encodes one prompt and drops its padding, which is masked anyway and would take 31 MB a caption."""
    states, mask = parts.pipeline().encode_prompt(prompts)
    return {"text": states[mask][None]}


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    text_positions = noisy.new_zeros(given["text"].shape[1], 3)
    image_positions = stages.positions(1, *stages.grid(noisy), device=noisy.device)
    output = denoiser(
        hidden_states=stages.tokens(noisy),
        encoder_hidden_states=given["text"],
        timestep=timesteps / 1000,
        position_ids=torch.cat([text_positions, image_positions]),
        encoder_attention_mask=given.get("text_mask"),
    )
    return stages.latents_from_tokens(output.sample, noisy)


def blank_inputs(config: Any, side: int) -> Tensors:
    return {
        "noisy": stages.blank_latents(config, side),
        "text": torch.empty(1, stages.USUAL_CAPTION_TOKENS, config.num_text_layers, config.text_hidden_dim),
    }


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    # The prompt and the negative prompt share their positions, so they are padded to one length.
    length = max(request.given["text"].shape[1], request.negative["text"].shape[1])

    def embeddings(given: Tensors) -> Tensors:
        text = given["text"]  # (prompts, tokens, layers, width)
        mask = given.get("text_mask", text.new_ones(text.shape[:2], dtype=torch.bool))
        padding = length - text.shape[1]
        return {"prompt_embeds": pad(text, (0, 0, 0, 0, 0, padding)), "prompt_embeds_mask": pad(mask, (0, padding))}

    return stages.text_to_image(pipeline, request, embeddings, **options)
