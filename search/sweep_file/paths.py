"""The keys of a sweep file that name files or folders."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from search.sweep_file.addresses import address_fault
from search.sweep_file.document import Document
from search.sweep_file.reader import BUNDLED, SweepFile
from trainable.data.hub_datasets import address_for
from trainable.data.images import DIGITS
from trainable.errors import Problem
from trainable.formats.buckets import fetch, mirror_of
from trainable.windows import typed_path

_MODEL_KEYS = ("model", "base_model", "vae", "image_encoder")  # these may be hub names instead
_SAMPLES_KEYS = ("model", "likeness_model", "face_model", "prompt_model")  # and so may these
_DATA_KEYS = ("path", "validation", "class_path")
_BUILT_IN = {
    "builtin:toybox": "models/toybox",
    "builtin:cat": "photos/cat",
    "builtin:cat-indoors": "photos/cat-indoors",
}
_HUB = "https://huggingface.co/"
_FILE_ON_THE_HUB = re.compile("/(blob|resolve|tree)/")


def paths_of(file: SweepFile) -> dict[str, str]:
    """The value of each key of the file that may be a path, by that key."""
    values = {key: getattr(file.header, key) for key in _MODEL_KEYS}
    values |= {f"data.{key}": getattr(file.data, key) for key in _DATA_KEYS}
    values |= {f"data.folders.{number}": each.path for number, each in enumerate(file.data.folders)}
    values["train.start_from"] = file.train.start_from
    values |= {f"samples.{key}": getattr(file.samples, key) for key in _SAMPLES_KEYS}
    values["samples.prompt_model"] = file.samples.named_prompt_model  # `base` and `none` name no model
    return {key: value for key, value in values.items() if isinstance(value, str)}


def with_paths(file: SweepFile, change: Callable[[str, str], str]) -> SweepFile:
    """Replaces each of those values with what `change` gives for its key and itself."""
    changed = {key: change(key, name) for key, name in paths_of(file).items()}
    header = {key: changed[key] for key in _MODEL_KEYS if key in changed}
    data = {key: changed[f"data.{key}"] for key in _DATA_KEYS if f"data.{key}" in changed}
    folders = [
        each.model_copy(update={"path": changed[f"data.folders.{number}"]})
        for number, each in enumerate(file.data.folders)
    ]
    samples = {key: changed[f"samples.{key}"] for key in _SAMPLES_KEYS if f"samples.{key}" in changed}
    train = {"start_from": changed["train.start_from"]} if file.train.start_from else {}
    return replace(
        file,
        train=file.train.model_copy(update=train),
        header=file.header.model_copy(update=header),
        data=file.data.model_copy(update=data | {"folders": folders}),
        samples=file.samples.model_copy(update=samples),
    )


def built_in(name: str) -> str:
    """The folder of a model or of photos that ship with diffsweep. Any other name stays as it is."""
    return str(BUNDLED / _BUILT_IN[name.lower()]) if name.lower() in _BUILT_IN else name


def hub_name_in(address: str) -> str | None:
    """The name of the model whose page on the Hub has this address, or None for anything else."""
    if not address.startswith(_HUB) or _FILE_ON_THE_HUB.search(address):
        return None
    return address.removeprefix(_HUB).rstrip("/")


def with_absolute_paths(file: SweepFile) -> SweepFile:
    """Makes every path of the file absolute, and fetches any that is in a bucket. Hub names stay as they are."""
    # These are only read by `export` and for trainer.command, and may hold tokens, so they are never copied.
    imported_from = [str((file.document.folder / typed_path(name)).absolute()) for name in file.header.imported_from]
    file = replace(file, header=file.header.model_copy(update={"imported_from": imported_from}))
    return with_paths(_with_the_trainers_folder(file), partial(_resolved, file.document))


def _resolved(document: Document, key: str, name: str) -> str:
    """What one key's value names: something built in, on the Hub, in a bucket, or on this machine."""
    if name.lower() == DIGITS:
        return DIGITS
    hub_model = hub_name_in(name) if _may_be_a_hub_model(key) else None
    if hub_model is not None:
        return hub_model
    hub_dataset = address_for(name) if key.startswith("data.") else None
    if hub_dataset:
        return hub_dataset
    mirror = mirror_of(name)
    if mirror:
        return str(fetch(mirror))
    fault = address_fault(name)
    if fault:
        raise document.located([Problem(f"{fault} Download it first.", key)])
    return _local_path_or_hub_name(document, key, name)


def _local_path_or_hub_name(document: Document, key: str, name: str) -> str:
    # Nobody keeps photos inside an installed package, so the paths in its files start at the current folder.
    is_installed = document.folder == BUNDLED and BUNDLED.name == "bundled"
    start = Path.cwd() if is_installed else document.folder_for(key)
    try:
        typed = typed_path(built_in(name))
        path = fetch((start / typed).resolve())  # the sweep file itself may be in a bucket
        is_local = path.exists() or typed.is_absolute() or name.startswith(".") or typed.suffix == ".safetensors"
    except (OSError, RuntimeError) as error:
        raise document.located([Problem(f"isn't a usable path ({error}).", key)]) from None
    if _may_be_a_hub_model(key) and not is_local:
        return name.rstrip("/")
    return str(path)


def _may_be_a_hub_model(key: str) -> bool:
    return not key.startswith(("data.", "train."))


def _with_the_trainers_folder(file: SweepFile) -> SweepFile:
    """Sets the folder that trainer.command runs in, which is the sweep file's unless another is named."""
    if file.trainer.command is None:
        return file
    start = file.document.folder_for("trainer.folder")
    folder = (start / typed_path(file.trainer.folder or ".")).resolve()
    return replace(file, trainer=file.trainer.model_copy(update={"folder": str(folder)}))
