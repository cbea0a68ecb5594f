"""IP-Adapter (Ye et al. 2023): a projection of a reference picture's features, and layers that attend to it.

They are diffusers' own modules, under the names that its loader reads. The values start at zero.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from diffusers.models.attention_processor import IPAdapterAttnProcessor2_0, SD3IPAdapterJointAttnProcessor2_0
from diffusers.models.embeddings import ImageProjection, IPAdapterTimeImageProjection, MultiIPAdapterImageProjection
from torch import Tensor, nn

from trainable.config import Recipe
from trainable.models.model import Model
from trainable.models.references import reference_shape
from trainable.models.source import ModelSource
from trainable.registry.families import Family

_UNET_TOKENS = 4
_RESAMPLER_HEADS, _HEAD_WIDTH = 20, 64
# Pieces of the modules' names for their weights, and what a file has in their place.
_FILE_NAMES = {"image_projection_layers.0.": "", "image_embeds.": "proj.", "_ip.0.": "_ip."}


class _Layers(NamedTuple):
    """The modules that an IP-Adapter adds to a denoiser."""

    projection: nn.Module
    processors: dict[str, Any]  # under the denoiser's names for them
    attribute: str  # of the denoiser, that holds the projection


def _for_a_unet(denoiser: Any, width: int) -> _Layers:
    text_width = denoiser.config.cross_attention_dim
    cross_attentions = [name for name in denoiser.attn_processors if "attn2" in name]
    processors = {}
    for name in cross_attentions:
        keys = denoiser.get_submodule(name.removesuffix("processor") + "to_k")
        processors[name] = IPAdapterAttnProcessor2_0(keys.out_features, text_width, [_UNET_TOKENS])
        # The keys start as the text's. That layer may be quantised, so its weights are read by calling it.
        identity = torch.eye(text_width, device=denoiser.device, dtype=denoiser.dtype)
        processors[name].to_k_ip[0].weight = nn.Parameter(keys(identity).T.float().contiguous())
    projection = MultiIPAdapterImageProjection([ImageProjection(width, text_width, _UNET_TOKENS)])
    return _Layers(projection, processors, "encoder_hid_proj")


def _for_a_transformer(denoiser: Any, width: int) -> _Layers:
    """Builds SD3's layers. Their scale stays at 0.5, since that is what diffusers loads them with."""
    inner, head = denoiser.inner_dim, denoiser.config.attention_head_dim
    heads = min(_RESAMPLER_HEADS, math.ceil(inner / _HEAD_WIDTH))
    processors = {
        name: SD3IPAdapterJointAttnProcessor2_0(inner, inner, head, heads * _HEAD_WIDTH)
        for name in denoiser.attn_processors
    }
    projection = IPAdapterTimeImageProjection(width, inner, heads * _HEAD_WIDTH, heads=heads)
    return _Layers(projection, processors, "image_proj")


def _new_layers(denoiser: Any, source: ModelSource) -> _Layers:
    build = _for_a_unet if source.family.denoiser == "unet" else _for_a_transformer
    return build(denoiser, reference_shape(source)[-1])


def _name_in_a_file(name: str) -> str:
    for in_the_module, in_a_file in _FILE_NAMES.items():
        name = name.replace(in_the_module, in_a_file)
    return name


class IpAdapter:
    """The adapter that shows the denoiser a reference picture, through attention of its own."""

    bypass = None

    def __init__(self, model: Model, recipe: Recipe) -> None:
        self.model, self.denoiser = model, model.denoiser
        self.original = model.denoiser.attn_processors
        self.no_reference = torch.zeros(reference_shape(model.source), device=model.device)
        projection, processors, self.attribute = _new_layers(self.denoiser, model.source)

        modules = {"image_proj": projection}  # under their names in a file
        for number, name in enumerate(self.original):
            if name in processors:
                modules[f"ip_adapter.{number}"] = processors[name]
        self.parameters: dict[str, nn.Parameter] = {}
        for prefix, module in modules.items():
            for name, weight in module.to(model.device).named_parameters(prefix):
                self.parameters[_name_in_a_file(name)] = weight
        for name, weight in self.parameters.items():
            if ".to_v_ip." in name:
                nn.init.zeros_(weight)

        self._install(self.original | processors, projection)
        model.showing = self._showing

    def export(self) -> dict[str, Tensor]:
        return {name: weight.detach() for name, weight in self.parameters.items()}

    @torch.no_grad()
    def load(self, exported: dict[str, Tensor]) -> None:
        for name, weight in self.parameters.items():
            weight.copy_(exported[name])

    def detach(self) -> None:
        self._install(dict(self.original), None)
        self.model.showing = nullcontext

    def _install(self, processors: dict[str, Any], projection: nn.Module | None) -> None:
        setattr(self.denoiser, self.attribute, None)  # a resampler's own attention isn't to be counted
        self.denoiser.set_attn_processor(processors)
        setattr(self.denoiser, self.attribute, projection)
        if "encoder_hid_dim_type" in self.denoiser.config:
            self.denoiser.register_to_config(encoder_hid_dim_type="ip_image_proj" if projection else None)

    @contextmanager
    def _showing(self, references: Tensor | None) -> Iterator[None]:
        """Inside it, each call of the denoiser gets these references.

        In a pipeline's call, the unguided half of the batch comes first, and sees none.
        """
        forward, dtype = self.denoiser.forward, self.model.dtype

        def shown(*given: Any, **named: Any) -> Any:
            latents = given[0] if given else named["hidden_states"]
            features = self.no_reference.expand(len(latents), *self.no_reference.shape)
            if references is not None:
                features = torch.cat([features[len(references) :], references])
            if self.model.family.denoiser == "unet":
                conditions = named.get("added_cond_kwargs") or {}
                named["added_cond_kwargs"] = conditions | {"image_embeds": [features[:, None]]}
            else:
                named["joint_attention_kwargs"] = {"ip_adapter_image_embeds": features}
            with torch.autocast(features.device.type, dtype, enabled=dtype != torch.float32):  # our weights are fp32
                return forward(*given, **named)

        self.denoiser.forward = shown
        try:
            yield
        finally:
            del self.denoiser.forward


attach = IpAdapter


def count_weights(denoiser: Any, source: ModelSource, recipe: Recipe) -> int:
    with torch.device("meta"):
        projection, processors, _ = _new_layers(denoiser, source)
    return sum(weight.numel() for module in (projection, *processors.values()) for weight in module.parameters())


def to_kohya(exported: dict[str, Any], family: Family, recipe: Recipe) -> None:
    return None
