"""Krea 2 as an edit model, which its makers didn't train it to be. It takes its sources as ai-toolkit's adapters do.

The text encoder sees a small copy of each. Its latents follow the target's tokens, and are modulated as if at no noise.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from diffusers.models.modeling_outputs import Transformer2DModelOutput
from PIL.Image import Image, Resampling
from torch import Tensor
from torch.nn.functional import gelu

from trainable.config import Recipe
from trainable.models.families import Request, Tensors, krea2, stages
from trainable.models.loading import stills_processor
from trainable.models.parts import Parts
from trainable.overriding import overridden

# Each source, as the text encoder sees it.
_SEEN_AREA = 384**2
_LEAST_SEEN_AREA = 256**2  # as in Qwen3-VL's own processor
_SEEN_PATCH = 32  # the side of one token, in pixels
_PICTURE_TEMPLATE = "Picture {}: <|vision_start|><|image_pad|><|vision_end|>"

Process = krea2.Process
collate = krea2.collate
encode_image = partial(stages.with_sources, krea2.encode_image)


def encode_prompts(parts: Parts, prompts: list[str], *sources: Image) -> Tensors:
    [prompt] = prompts
    pipeline, encoder = parts.pipeline(), parts["text_encoder"]
    pictures = "".join(_PICTURE_TEMPLATE.format(number) for number in range(1, len(sources) + 1))
    text = f"{pipeline.prompt_template_encode_prefix}{pictures}{prompt}{pipeline.prompt_template_encode_suffix}"
    inputs = _processor(parts)(text=[text], images=[_as_seen(source) for source in sources], return_tensors="pt")
    states = encoder(**inputs.to(encoder.device), output_hidden_states=True).hidden_states
    chosen_layers = torch.stack([states[layer] for layer in pipeline.text_encoder_select_layers], dim=2)
    return {"text": chosen_layers[:, pipeline.prompt_template_encode_start_idx :]}  # less the template's prefix


def _processor(parts: Parts) -> Any:
    """Builds Qwen3-VL's processor of text and pictures, which Krea's pipeline doesn't come with."""
    vision = parts["text_encoder"].config.vision_config
    image_processor = transformers.Qwen2VLImageProcessorPil(
        patch_size=vision.patch_size,
        merge_size=vision.spatial_merge_size,
        temporal_patch_size=vision.temporal_patch_size,
        min_pixels=_LEAST_SEEN_AREA,
        image_mean=[0.5] * 3,
        image_std=[0.5] * 3,
    )
    return stills_processor()(image_processor, parts["tokenizer"])


def _as_seen(source: Image) -> Image:
    scale = min(1, math.sqrt(_SEEN_AREA / (source.width * source.height)))
    return source.resize((round(source.width * scale), round(source.height * scale)), Resampling.BICUBIC)


def predict(denoiser: Any, noisy: Tensor, timesteps: Tensor, given: Tensors, recipe: Recipe) -> Tensor:
    editor = partial(_forward_with_sources, denoiser, denoiser, stages.sources_in(given))
    return krea2.predict(editor, noisy, timesteps, given, recipe)


def _forward_with_sources(
    denoiser: Any,
    forward: Callable[..., Any],
    sources: list[Tensor],
    hidden_states: Tensor,
    position_ids: Tensor,
    **others: Any,
) -> Transformer2DModelOutput:
    """Calls `forward` with the sources' tokens after the target's, and leaves them out of its answer."""
    source_tokens = stages.joined_tokens(sources).to(hidden_states.dtype)
    source_positions = stages.image_positions(sources)
    source_positions[:, 0] += 1  # the target is image 0
    no_noise = denoiser.time_embed(torch.zeros_like(others["timestep"]), dtype=hidden_states.dtype)
    source_modulation = denoiser.time_mod_proj(gelu(no_noise, approximate="tanh"))

    def modulate_each_token(layer: Any, inputs: Any, usual_modulation: Tensor) -> Tensor:
        of_text_and_target = usual_modulation.expand(-1, len(position_ids), -1)
        of_sources = source_modulation.expand(-1, source_tokens.shape[1], -1)
        return torch.cat([of_text_and_target, of_sources], dim=1)

    tokens = torch.cat([hidden_states, source_tokens], dim=1)
    positions = torch.cat([position_ids, source_positions])
    with denoiser.time_mod_proj.register_forward_hook(modulate_each_token):
        output = forward(hidden_states=tokens, position_ids=positions, **others)[0]
    return Transformer2DModelOutput(output[:, : hidden_states.shape[1]])


def blank_inputs(config: Any, side: int) -> Tensors:
    length = stages.USUAL_CAPTION_TOKENS + _SEEN_AREA // _SEEN_PATCH**2
    text = torch.empty(1, length, config.num_text_layers, config.text_hidden_dim)
    return stages.with_a_blank_source({"noisy": stages.blank_latents(config, side), "text": text})


def _generate_one(pipeline: Any, request: Request, **options: Any) -> list[Image]:
    [sources] = request.sources
    denoiser = pipeline.transformer
    latents = [stages.one_frame_latents(pipeline.vae, source)["mean"][None] for source in sources]
    with overridden(denoiser, "forward", partial(_forward_with_sources, denoiser, denoiser.forward, latents)):
        return krea2.generate(pipeline, request, **options)


generate = partial(stages.one_at_a_time, _generate_one)
