"""The frozen image encoder, which turns an IP-Adapter's reference picture into features."""

from typing import Any

import transformers
from PIL.Image import Image
from torch import Tensor, nn

from trainable.models.source import ModelSource


class ReferenceEncoder(nn.Module):
    """As diffusers' pipelines call it: a UNet takes the pooled embedding, and a transformer the last states but one."""

    def __init__(self, source: ModelSource, encoder: Any) -> None:
        super().__init__()
        self.encoder, self.pools = encoder, _pools(source)
        side = encoder.config.image_size
        self.processor = (
            transformers.CLIPImageProcessorPil(size=side, crop_size=side)
            if _is_clip(source)
            else transformers.SiglipImageProcessorPil(size={"height": side, "width": side})
        )

    def forward(self, image: Image) -> Tensor:
        pixels = self.processor(image, return_tensors="pt").pixel_values.to(self.encoder.device)
        output = self.encoder(pixels, output_hidden_states=not self.pools)
        return (output.get("image_embeds", output.get("pooler_output")) if self.pools else output.hidden_states[-2])[0]


def encoder_class(source: ModelSource) -> Any:
    return transformers.CLIPVisionModelWithProjection if _is_clip(source) else transformers.SiglipVisionModel


def encoder_config(source: ModelSource) -> Any:
    """A whole CLIP or SigLIP model keeps it inside its own."""
    whole = source.image_encoder_config
    projection = {key: whole[key] for key in ("projection_dim",) if key in whole}
    return encoder_class(source).config_class(**whole.get("vision_config", whole) | projection)


def reference_shape(source: ModelSource) -> tuple[int, ...]:
    config = encoder_config(source)
    if _pools(source):
        return (config.projection_dim if _is_clip(source) else config.hidden_size,)
    class_tokens = 1 if _is_clip(source) else 0
    return (config.image_size // config.patch_size) ** 2 + class_tokens, config.hidden_size


def _pools(source: ModelSource) -> bool:
    return source.family.denoiser == "unet"


def _is_clip(source: ModelSource) -> bool:
    return source.image_encoder_config["model_type"].startswith("clip")
