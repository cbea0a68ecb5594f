"""How diffusers and transformers name the files of a part's weights: by variant, and in shards with an index."""

import json
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

Variant = str | None  # of a part's weights, such as "fp16". None is the plain files.

_WEIGHTS_NAME = re.compile(
    r"(diffusion_pytorch_)?model"
    r"(\.\w+)?"  # the variant, which comes before or after the shard's number
    r"(-\d+-of-(?P<shard_count>\d+))?"
    r"(\.\w+)?"
    r"\.safetensors(\.index.*)?"
)
_NOT_VARIANTS = {"safetensors", "index", "json"}


def is_weights_of(variant: Variant, path: str) -> bool:
    """Whether a file holds this variant's weights, or is the index of their shards."""
    name = PurePosixPath(path).name
    if not _WEIGHTS_NAME.fullmatch(name):
        return False
    words_after_dots = set(re.findall(r"\.(\w+)", name))
    variants_named = words_after_dots - _NOT_VARIANTS
    return variants_named == {variant} if variant else not variants_named


def is_whole_set(paths: Sequence[str]) -> bool:
    """Whether one variant's files include a single file of weights, or else every shard and their index."""
    shard_counts = []
    for path in paths:
        name = _WEIGHTS_NAME.fullmatch(PurePosixPath(path).name)
        if name is None or not path.endswith(".safetensors"):
            continue
        if name["shard_count"] is None:
            return True
        shard_counts.append(int(name["shard_count"]))
    has_an_index = any(path.endswith(".json") for path in paths)
    return has_an_index and len(shard_counts) >= max(shard_counts, default=1)


def variants_to_try(variant: Variant) -> list[Variant]:
    """Lists the variant asked for, and then the others: a model may have it for some parts alone, or only in half."""
    return list(dict.fromkeys([variant, None, "fp16", "bf16"]))


def weights_in(folder: Path, variant: Variant) -> list[Path]:
    """Returns the files of the first variant that a folder has, with any index of shards."""
    paths = sorted(folder.glob("*"))
    for candidate in variants_to_try(variant):
        files = [path for path in paths if is_weights_of(candidate, path.name)]
        if files:
            return files
    return []


def files_to_load(folder: Path, variant: Variant) -> list[Path]:
    """Returns the files to read a part's tensors from. Any that its index doesn't name is left from another save."""
    files = weights_in(folder, variant)
    for path in files:
        if path.suffix == ".json":
            return shards_named_by(path)
    return files


def shards_named_by(index: Path) -> list[Path]:
    shard_of_each_tensor = json.loads(index.read_bytes())["weight_map"]
    return [index.with_name(name) for name in sorted(set(shard_of_each_tensor.values()))]
