"""Z-Image. It takes lists of unpadded examples, and its time runs from noise to image."""

from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor

from trainable.config import Recipe
from trainable.models.families import Request, Tensors, stages
from trainable.models.noise import FlowMatching
from trainable.models.parts import Parts

Process = FlowMatching
collate = stages.stack_padded
encode_image = stages.encode_latents


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    # The pipeline writes its template into the list that it is given, so it gets a copy.
    [states], _ = parts.pipeline().encode_prompt(list(prompts), do_classifier_free_guidance=False)
    return {"text": states[None]}


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    one_frame_clips = list(noisy.unsqueeze(2))
    reversed_time = (1000 - timesteps) / 1000
    outputs = denoiser(one_frame_clips, reversed_time, _unpadded(given)).sample
    return -torch.stack(outputs).squeeze(2)  # its velocity points the other way too


def blank_inputs(config: Any, side: int) -> Tensors:
    return {
        "noisy": torch.empty(1, config.in_channels, side, side),
        "text": torch.empty(1, stages.USUAL_CAPTION_TOKENS, config.cap_feat_dim),
    }


def generate(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    return stages.text_to_image(pipeline, request, lambda given: {"prompt_embeds": _unpadded(given)}, **options)


def _unpadded(given: Tensors) -> list[Tensor]:
    if "text_mask" not in given:
        return list(given["text"])
    return [states[mask] for states, mask in zip(given["text"], given["text_mask"], strict=True)]
