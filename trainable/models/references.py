"""The frozen image encoder, which turns an IP-Adapter's reference picture into features."""

from typing import Any

import transformers
from PIL.Image import Image
from torch import Tensor, nn

from trainable.models.source import ModelSource


class ReferenceEncoder(nn.Module):
    """Encodes a picture as diffusers' pipelines do.

    A UNet takes the pooled embedding, and a transformer the hidden states of the last layer but one.
    """

    def __init__(self, source: ModelSource, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder
        self.is_pooled = _is_pooled(source)
        side = encoder.config.image_size
        if _is_clip(source):
            self.processor = transformers.CLIPImageProcessorPil(size=side, crop_size=side)
        else:
            self.processor = transformers.SiglipImageProcessorPil(size={"height": side, "width": side})

    def forward(self, image: Image) -> Tensor:
        pixels = self.processor(image, return_tensors="pt").pixel_values.to(self.encoder.device)
        output = self.encoder(pixels, output_hidden_states=not self.is_pooled)
        if not self.is_pooled:
            return output.hidden_states[-2][0]
        if "image_embeds" in output:  # CLIP's projection, which SigLIP lacks
            return output.image_embeds[0]
        return output.pooler_output[0]


def encoder_class(source: ModelSource) -> Any:
    return transformers.CLIPVisionModelWithProjection if _is_clip(source) else transformers.SiglipVisionModel


def encoder_config(source: ModelSource) -> Any:
    """Returns the image encoder's config, which a whole CLIP or SigLIP model keeps inside its own."""
    whole = source.image_encoder_config
    vision = dict(whole.get("vision_config", whole))
    if "projection_dim" in whole:
        vision["projection_dim"] = whole["projection_dim"]
    return encoder_class(source).config_class(**vision)


def reference_shape(source: ModelSource) -> tuple[int, ...]:
    """Returns the shape of one picture's features, without loading the encoder."""
    config = encoder_config(source)
    if _is_pooled(source):
        return (config.projection_dim if _is_clip(source) else config.hidden_size,)
    patches = (config.image_size // config.patch_size) ** 2
    class_tokens = 1 if _is_clip(source) else 0
    return patches + class_tokens, config.hidden_size


def _is_pooled(source: ModelSource) -> bool:
    return source.family.denoiser == "unet"


def _is_clip(source: ModelSource) -> bool:
    return source.image_encoder_config["model_type"].startswith("clip")
