"""The tensors of a single file, as the parts of a diffusers pipeline take them, with an account of every one."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from diffusers.loaders.single_file_model import SINGLE_FILE_LOADABLE_CLASSES
from diffusers.loaders.single_file_utils import convert_open_clip_checkpoint
from safetensors import safe_open
from torch import Tensor

from trainable.errors import InputError
from trainable.models.layers import hollow_part
from trainable.models.single_file import SCALES, SingleFile
from trainable.models.source import ModelSource
from trainable.phrases import counted, first_few

Weights = dict[str, Tensor]

_VAE_PREFIXES = ("first_stage_model.", "vae.")
_DENOISER_PREFIX = "model.diffusion_model."
# Marks and scales that are read elsewhere, a schedule's tables, a copy for training, and what CLIP has for images.
_HARMLESS = re.compile(
    r"v_pred|ztsnr|(.*\.)?(scaled_fp8|comfy_quant|scale_weight|weight_scale|scale_input|input_scale)"
    r"|betas|logvar|(sqrt_|log_).*alphas.*|alphas_cumprod.*|posterior_.*|(denoiser|model_sampling)\.sigmas|model_ema\..*"
    r"|.*\.(position_ids|logit_scale|attn_mask|text_projection(\.weight)?)"
    r"|cond_stage_model\.model\.transformer\.resblocks\.23\..*"  # SD 2 reads the layer before it
    r"|.*\.in_proj_(weight|bias)"  # the converter hides its use of these from autograd
)


def part_weights(source: ModelSource, name: str, dtype: torch.dtype) -> Weights | None:
    """None if the file lacks this part."""
    with safe_open(str(source.checkpoint), "pt") as file:
        keys = set(file.keys())

        def read(key: str) -> Tensor:
            weight, layer = file.get_tensor(key), key.removesuffix(".weight")
            if scale := next((layer + each for each in SCALES if layer + each in keys), None):
                return (weight.float() * file.get_tensor(scale).float().view(-1, *[1] * (weight.ndim - 1))).to(dtype)
            return weight.to(dtype) if weight.is_floating_point() and weight.itemsize == 1 else weight

        own = {key: read(key) for key in _keys_of(source, name, keys)}
    return _converted(source, name, own) if own else None


def parts_in_the_file(source: ModelSource) -> set[str]:
    """The names of the parts that a single file holds."""
    keys = SingleFile.read(str(source.checkpoint)).shapes
    names = (source.family.denoiser, "vae", *(encoder.part for encoder in source.family.encoders))
    return {name for name in names if _keys_of(source, name, keys)}


def unused_tensors(source: ModelSource) -> Iterator[str]:
    """A warning of those that no part takes. It follows the conversion on tensors that have shapes and no values."""
    shapes = SingleFile.read(str(source.checkpoint)).shapes
    hollow = {key: torch.empty(shape, device="meta", requires_grad=True) for key, shape in shapes.items()}
    _check_scales(source, shapes)
    taken: set[int] = set()
    for name in (source.family.denoiser, "vae", *(encoder.part for encoder in source.family.encoders)):
        own = {key: hollow[key] for key in _keys_of(source, name, shapes)}
        if (name == "vae" and source.vae) or not source.has(name):  # the sweep does without it
            taken |= set(map(id, own.values()))
        elif own or name == source.family.denoiser:
            taken |= set(map(id, _origins(_converted(source, name, own).values())))
    if unused := [key for key in shapes if id(hollow[key]) not in taken and not _HARMLESS.fullmatch(key)]:
        yield f"{source.name} has {counted(len(unused), 'tensor')} that won't be used: {first_few(unused, 3)}."


def _keys_of(source: ModelSource, name: str, keys: Iterable[str]) -> list[str]:
    prefixes = {"vae": _VAE_PREFIXES} | {each.part: each.checkpoint_prefixes for each in source.family.encoders}
    others = tuple(prefix for each in prefixes.values() for prefix in each)
    is_denoiser = name == source.family.denoiser
    own = (
        key for key in keys if (not key.startswith(others) if is_denoiser else key.startswith(prefixes.get(name, ())))
    )
    return [key for key in own if not key.endswith(SCALES) and not key.startswith("model_ema.")]


def _converted(source: ModelSource, name: str, own: Weights) -> Weights:
    """Exactly the weights that the part has, or an error that says what the file lacks."""
    part = hollow_part(source, name)
    wanted = {key: weight.shape for key, weight in part.state_dict().items()}
    try:
        weights = _text_weights(part, own) if name.startswith("text_encoder") else _diffusers_weights(part, own)
        needed = [key for key, _ in part.named_parameters()]
        wrong = [key for key in needed if key not in weights or weights[key].shape != wanted[key]]
    except (KeyError, IndexError, RuntimeError, ValueError) as error:  # the converters expect a whole model
        wrong = [str(error).splitlines()[0].strip("'")[:100]]
    if wrong:
        remedy = "Is it a whole model, and is base_model the one that it was made from?"
        message = f"{source.name} doesn't hold the {name} of {source.base}: it lacks, or has another shape for,"
        raise InputError.at("model", f"{message} {first_few(wrong, 2)}. {remedy}")
    return {key: weight for key, weight in weights.items() if key in wanted}


def _diffusers_weights(part: Any, own: Weights) -> Weights:
    bare = {
        re.sub(rf"^({'|'.join(map(re.escape, (_DENOISER_PREFIX, *_VAE_PREFIXES)))})", "", key): each
        for key, each in own.items()
    }
    if part.state_dict().keys() <= bare.keys() or type(part).__name__ not in SINGLE_FILE_LOADABLE_CLASSES:
        return bare
    convert: Any = SINGLE_FILE_LOADABLE_CLASSES[type(part).__name__]["checkpoint_mapping_fn"]
    return dict(convert(checkpoint=dict(own), config=dict(part.config)))


def _text_weights(part: Any, own: Weights) -> Weights:
    if open_clip := next((key for key in own if ".transformer.resblocks." in key), None):
        weights = convert_open_clip_checkpoint(part, own, prefix := open_clip.partition("transformer.")[0])
        if (resaved := own.get(f"{prefix}text_projection.weight")) is not None:  # as ComfyUI writes it
            weights["text_projection.weight"] = resaved
    else:
        weights = {key.partition("transformer.")[2]: each for key, each in own.items()}
    # transformers has dropped this prefix from some of CLIP's classes.
    names = {key.removeprefix("text_model."): key for key in part.state_dict()}
    weights = {names.get(key.removeprefix("text_model."), key): each for key, each in weights.items()}
    if next(iter(own)).startswith("text_encoders.clip_l.") and "text_projection.weight" in names:
        weights.setdefault("text_projection.weight", torch.eye(part.config.projection_dim))  # SD3's own files lack it
    tied = [key for key in ("shared.weight", "encoder.embed_tokens.weight") if key in names]  # T5's files have either
    return {key: weights[other] for key in tied for other in tied if other in weights} | weights


def _check_scales(source: ModelSource, shapes: dict[str, list[int]]) -> None:
    for key, shape in shapes.items():
        weight = shapes.get(f"{key.rpartition('.')[0]}.weight", [1])
        if key.endswith(SCALES) and torch.Size(shape).numel() not in (1, weight[0]):
            raise InputError.at(
                "model", f"{source.name} is scaled in blocks ({key}). Name its bf16 or fp16 file instead."
            )


def _origins(weights: Iterable[Tensor]) -> Iterator[Tensor]:
    """The tensors that these were cut or joined from, which autograd has kept track of."""
    steps: list[Any] = [weight.view_as(weight).grad_fn for weight in weights]
    while steps:
        if hasattr(step := steps.pop(), "variable"):
            yield step.variable
        elif step:
            steps += [earlier for earlier, _ in step.next_functions]
