"""FLUX 3 Klein, from text to image, on FLUX.2's latents. diffusers has only a modular pipeline for it."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from diffusers.modular_pipelines.flux3.decoders import Flux3DecodeStep
from diffusers.modular_pipelines.flux3.encoders import Flux3TextEncoderStep
from diffusers.modular_pipelines.flux3.modular_blocks_flux3 import Flux3CoreDenoiseStep
from diffusers.modular_pipelines.flux3.modular_blocks_flux3_distilled import Flux3DistilledCoreDenoiseStep
from PIL.Image import Image
from torch import Tensor

from trainable.config import Recipe
from trainable.models.families import Request, Tensors, flux2, modular, stages
from trainable.models.parts import Parts

_IMAGE_SPACING = 0.5  # between the positions of neighbouring rows, and of columns

Process = flux2.Process
collate = stages.stack_padded
encode_image = flux2.encode_image


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    """Encodes one prompt, padded to a multiple of 80 tokens. The denoiser attends to the padding too."""
    [prompt] = prompts
    tokenizer = parts["tokenizer"]
    # The stock step takes a processor, and uses only these two things of it.
    processor = SimpleNamespace(tokenizer=tokenizer, apply_chat_template=tokenizer.apply_chat_template)
    return {"text": Flux3TextEncoderStep._get_qwen3_vl_prompt_embeds(parts["text_encoder"], processor, prompt)}


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    if "text_mask" in given:  # the denoiser takes no mask, so captions of unequal lengths go one by one
        return stages.row_by_row(predict, denoiser, noisy, timesteps, given, recipe)
    output = denoiser(
        hidden_states=stages.tokens(noisy),
        encoder_hidden_states=given["text"],
        timestep=timesteps / 1000,
        target_timestep=timesteps / 1000 if denoiser.config.flow_map else None,  # a jump of no length is the velocity
        img_ids=stages.positions(1, *stages.grid(noisy), 1, device=noisy.device) * _IMAGE_SPACING,
        txt_ids=stages.positions(1, 1, 1, given["text"].shape[1], device=noisy.device),
    )
    return stages.latents_from_tokens(output.sample, noisy)


def blank_inputs(config: Any, side: int) -> Tensors:
    return {
        "noisy": stages.blank_latents(config, side),
        "text": torch.empty(1, stages.USUAL_CAPTION_TOKENS, config.joint_attention_dim),
    }


def _generate_one(pipeline: Any, request: Request, guidance_scale: float | None = None, **options: Any) -> list[Image]:
    texts = {"prompt_embeds": stages.unpadded(request.given)["text"]}
    if pipeline.transformer.config.flow_map:  # the distilled model, which takes no guidance
        denoising = Flux3DistilledCoreDenoiseStep()
        guidance_scale = None
    else:
        denoising = Flux3CoreDenoiseStep()
        texts["negative_prompt_embeds"] = stages.unpadded(request.negative)["text"]
    steps = dict(denoising.sub_blocks, decode=Flux3DecodeStep())
    return modular.draw_by_steps(pipeline, steps, request.size, guidance_scale, **texts, **options)


generate = partial(stages.one_at_a_time, _generate_one)
