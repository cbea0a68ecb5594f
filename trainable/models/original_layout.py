"""The tensors of a single file, as the parts of a diffusers pipeline take them, with an account of every one."""

import re
from collections.abc import Collection, Iterable, Iterator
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
_EMA_PREFIX = "model_ema."
_T5_EMBEDDINGS = ("shared.weight", "encoder.embed_tokens.weight")  # one tensor, which a file may have under either name

# Tensors that no part takes, and that deserve no warning.
_HARMLESS = re.compile(
    r"v_pred|ztsnr"  # marks, which `SingleFile` reads
    r"|(.*\.)?(scaled_fp8|comfy_quant|scale_weight|weight_scale|scale_input|input_scale)"  # quantisation's notes
    r"|betas|logvar|(sqrt_|log_).*alphas.*|alphas_cumprod.*|posterior_.*|(denoiser|model_sampling)\.sigmas"  # schedules
    r"|model_ema\..*"  # a second copy of the denoiser
    r"|.*\.(position_ids|logit_scale|attn_mask|text_projection(\.weight)?)"  # CLIP's tables, and its parts for images
    r"|cond_stage_model\.model\.transformer\.resblocks\.23\..*"  # SD 2 reads the layer before this one
    r"|.*\.in_proj_(weight|bias)"  # these are used, but the converter hides that from autograd
)


def part_weights(source: ModelSource, name: str, dtype: torch.dtype) -> Weights | None:
    """Reads a part's weights from the single file, under diffusers' names. Returns None if the file lacks that part."""
    with safe_open(str(source.checkpoint), "pt") as file:
        all_keys = set(file.keys())
        stored = {key: _read_expanded(file, key, all_keys, dtype) for key in _keys_of(source, name, all_keys)}
    return _converted(source, name, stored) if stored else None


def parts_in_the_file(source: ModelSource) -> set[str]:
    """Returns the names of the parts that a single file holds."""
    keys = SingleFile.read(str(source.checkpoint)).shapes
    return {name for name in _possible_parts(source) if _keys_of(source, name, keys)}


def unused_tensors(source: ModelSource) -> Iterator[str]:
    """Yields a warning if no part takes some of the file's tensors. Raises InputError if a part is incomplete.

    The conversion is run on tensors that have shapes and no values, and autograd tells which went into its result.
    """
    shapes = SingleFile.read(str(source.checkpoint)).shapes
    _refuse_block_scales(source, shapes)
    hollow = {key: torch.empty(shape, device="meta", requires_grad=True) for key, shape in shapes.items()}

    accounted_for: list[Tensor] = []
    for name in _possible_parts(source):
        stored = {key: hollow[key] for key in _keys_of(source, name, shapes)}
        is_replaced = name == "vae" and source.vae
        if is_replaced or not source.has(name):
            accounted_for += stored.values()
        elif stored or name == source.family.denoiser:
            accounted_for += _origins(_converted(source, name, stored).values())

    ids = {id(tensor) for tensor in accounted_for}
    unused = [key for key in shapes if id(hollow[key]) not in ids and not _HARMLESS.fullmatch(key)]
    if unused:
        yield f"{source.name} has {counted(len(unused), 'tensor')} that won't be used: {first_few(unused, 3)}."


def _possible_parts(source: ModelSource) -> list[str]:
    return [source.family.denoiser, "vae", *(encoder.part for encoder in source.family.encoders)]


def _keys_of(source: ModelSource, name: str, keys: Iterable[str]) -> list[str]:
    """Picks out the keys of one part's weights. The denoiser's are all those that no other part claims."""
    prefixes: dict[str, tuple[str, ...]] = {"vae": _VAE_PREFIXES}
    prefixes |= {encoder.part: encoder.checkpoint_prefixes for encoder in source.family.encoders}
    weights = [key for key in keys if not key.endswith(SCALES) and not key.startswith(_EMA_PREFIX)]
    if name != source.family.denoiser:
        return [key for key in weights if key.startswith(prefixes.get(name, ()))]
    return [key for key in weights if not any(key.startswith(claimed) for claimed in prefixes.values())]


def _read_expanded(file: Any, key: str, all_keys: Collection[str], dtype: torch.dtype) -> Tensor:
    """Reads a tensor. One that is stored in 8 bits is widened, and multiplied by its scales if it has any."""
    weight = file.get_tensor(key)
    for ending in SCALES:
        scales_key = key.removesuffix(".weight") + ending
        if scales_key in all_keys:
            scale_of_each_row = file.get_tensor(scales_key).float().view(-1, *[1] * (weight.ndim - 1))
            return (weight.float() * scale_of_each_row).to(dtype)
    is_fp8 = weight.is_floating_point() and weight.itemsize == 1
    return weight.to(dtype) if is_fp8 else weight


def _converted(source: ModelSource, name: str, stored: Weights) -> Weights:
    """Returns exactly the weights that the part has, or raises an error that says what the file lacks."""
    part = hollow_part(source, name)
    shapes = {key: weight.shape for key, weight in part.state_dict().items()}
    convert = _for_transformers if name.startswith("text_encoder") else _for_diffusers
    try:
        weights = convert(part, stored)
        wrong = [key for key, _ in part.named_parameters() if key not in weights or weights[key].shape != shapes[key]]
    except (KeyError, IndexError, RuntimeError, ValueError) as error:  # the converters expect a whole model
        wrong = [str(error).splitlines()[0].strip("'")[:100]]
    if wrong:
        raise InputError.at(
            "model",
            f"{source.name} doesn't hold the {name} of {source.base}. Missing or of another shape: "
            f"{first_few(wrong, 2)}. Is it a whole model, and is base_model the one that it was made from?",
        )
    return {key: weight for key, weight in weights.items() if key in shapes}


def _for_diffusers(part: Any, stored: Weights) -> Weights:
    """Renames a denoiser's or a VAE's weights, unless they have diffusers' names already."""
    unprefixed = {_without_its_prefix(key): weight for key, weight in stored.items()}
    loader: Any = SINGLE_FILE_LOADABLE_CLASSES.get(type(part).__name__)
    if loader is None or part.state_dict().keys() <= unprefixed.keys():
        return unprefixed
    return dict(loader["checkpoint_mapping_fn"](checkpoint=dict(stored), config=dict(part.config)))


def _without_its_prefix(key: str) -> str:
    for prefix in (_DENOISER_PREFIX, *_VAE_PREFIXES):
        if key.startswith(prefix):
            return key.removeprefix(prefix)
    return key


def _for_transformers(part: Any, stored: Weights) -> Weights:
    """Renames a text encoder's weights, and fills in those that files are known to leave out."""
    open_clip_keys = [key for key in stored if ".transformer.resblocks." in key]
    if open_clip_keys:
        weights = _from_open_clip(part, stored, prefix=open_clip_keys[0].partition("transformer.")[0])
    else:
        weights = {key.partition("transformer.")[2]: weight for key, weight in stored.items()}

    # transformers has dropped this prefix from some of CLIP's classes, so names are compared without it.
    part_keys = {key.removeprefix("text_model."): key for key in part.state_dict()}
    weights = {part_keys.get(key.removeprefix("text_model."), key): weight for key, weight in weights.items()}

    is_sd3_clip_l = next(iter(stored)).startswith("text_encoders.clip_l.")
    if is_sd3_clip_l and "text_projection.weight" in part_keys:
        weights.setdefault("text_projection.weight", torch.eye(part.config.projection_dim))

    embedding_keys = [key for key in _T5_EMBEDDINGS if key in part_keys]
    embeddings = [weights[key] for key in embedding_keys if key in weights]
    if embeddings:
        for key in embedding_keys:
            weights.setdefault(key, embeddings[0])
    return weights


def _from_open_clip(part: Any, stored: Weights, prefix: str) -> Weights:
    weights = convert_open_clip_checkpoint(part, stored, prefix)
    comfyuis_projection = stored.get(f"{prefix}text_projection.weight")  # the converter knows only OpenCLIP's name
    if comfyuis_projection is not None:
        weights["text_projection.weight"] = comfyuis_projection
    return weights


def _refuse_block_scales(source: ModelSource, shapes: dict[str, list[int]]) -> None:
    """A weight may have one scale, or one for each row. Scales for blocks of it can't be applied here."""
    for key, shape in shapes.items():
        if not key.endswith(SCALES):
            continue
        layer = key.rpartition(".")[0]
        rows = shapes.get(f"{layer}.weight", [1])[0]
        if torch.Size(shape).numel() not in (1, rows):
            message = f"{source.name} is scaled in blocks ({key}). Name its bf16 or fp16 file instead."
            raise InputError.at("model", message)


def _origins(weights: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yields the tensors that these were cut or joined from, by walking autograd's graph back to its leaves."""
    nodes: list[Any] = [weight.view_as(weight).grad_fn for weight in weights]  # the view gives a leaf a node too
    while nodes:
        node = nodes.pop()
        if hasattr(node, "variable"):
            yield node.variable
        elif node is not None:
            nodes += [earlier for earlier, _ in node.next_functions]
