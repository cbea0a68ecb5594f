"""FLUX 3 Klein, from text to image, on FLUX.2's latents. diffusers has only a modular pipeline for it."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from diffusers import ClassifierFreeGuidance
from diffusers.modular_pipelines import SequentialPipelineBlocks
from diffusers.modular_pipelines.flux3.decoders import Flux3DecodeStep
from diffusers.modular_pipelines.flux3.encoders import Flux3TextEncoderStep
from diffusers.modular_pipelines.flux3.modular_blocks_flux3 import Flux3CoreDenoiseStep
from diffusers.modular_pipelines.flux3.modular_blocks_flux3_distilled import Flux3DistilledCoreDenoiseStep
from PIL.Image import Image
from torch import Tensor

from trainable.config import Recipe
from trainable.models.families import Request, Tensors, flux2, stages
from trainable.models.parts import Parts

_IMAGE_SPACING = 0.5  # of the rows' and columns' positions

Process = flux2.Process
collate = stages.stack_padded
encode_image = flux2.encode_image


def encode_prompts(parts: Parts, prompts: list[str]) -> Tensors:
    """Padded to a multiple of 80 tokens, all of which the denoiser attends to."""
    [prompt], words = prompts, parts["tokenizer"]
    processor = SimpleNamespace(tokenizer=words, apply_chat_template=words.apply_chat_template)
    return {"text": Flux3TextEncoderStep._get_qwen3_vl_prompt_embeds(parts["text_encoder"], processor, prompt)}


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    """It takes no mask, so captions of unequal lengths go one by one."""
    if "text_mask" in given:
        return stages.row_by_row(predict, denoiser, noisy, timesteps, given, recipe)
    output = denoiser(
        hidden_states=stages.tokens(noisy),
        encoder_hidden_states=given["text"],
        timestep=timesteps / 1000,
        target_timestep=timesteps / 1000 if denoiser.config.flow_map else None,  # a jump of no length is the velocity
        img_ids=stages.positions(1, *stages.grid(noisy), 1, device=noisy.device) * _IMAGE_SPACING,
        txt_ids=stages.positions(1, 1, 1, given["text"].shape[1], device=noisy.device),
    )
    return stages.untokened(output.sample, noisy)


def blank_inputs(config: Any, side: int) -> Tensors:
    return {
        "noisy": torch.empty(1, config.in_channels // 4, side, side),
        "text": torch.empty(1, stages.USUAL_CAPTION_TOKENS, config.joint_attention_dim),
    }


def _generate_one(pipeline: Any, request: Request, guidance_scale: float | None = None, **options: Any) -> list[Image]:
    """By the stock pipeline's own steps, from the first after the text. The distilled model has no guidance."""
    is_distilled = pipeline.transformer.config.flow_map
    denoising = Flux3DistilledCoreDenoiseStep() if is_distilled else Flux3CoreDenoiseStep()
    steps = dict(denoising.sub_blocks, decode=Flux3DecodeStep())
    drawing = SequentialPipelineBlocks.from_blocks_dict(steps).init_pipeline()
    drawing.update_components(transformer=pipeline.transformer, vae=pipeline.vae, scheduler=pipeline.scheduler)
    if not is_distilled:
        options["negative_prompt_embeds"] = stages.unpadded(request.negative)["text"]
        if guidance_scale is not None:  # in other pipelines, any scale up to 1 means none
            drawing.update_components(guider=ClassifierFreeGuidance(max(guidance_scale, 1)))
    drawing.set_progress_bar_config(disable=True)
    text = stages.unpadded(request.given)["text"]
    return drawing(prompt_embeds=text, height=request.size, width=request.size, output="images", **options)


generate = partial(stages.one_at_a_time, _generate_one)
