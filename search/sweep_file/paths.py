"""The keys of a sweep file that name files or folders."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from search.sweep_file.addresses import address_fault
from search.sweep_file.reader import BUNDLED, SweepFile
from trainable.data.hub_datasets import address_for
from trainable.data.images import DIGITS
from trainable.errors import Problem
from trainable.formats.buckets import fetch, mirror_of
from trainable.windows import typed_path

_MODEL_KEYS = ("model", "base_model", "vae", "image_encoder")  # these may be hub names instead
_SAMPLES_KEYS = ("model", "likeness_model", "face_model", "prompt_model")  # and so may these
_BUILT_IN = {
    "builtin:toybox": "models/toybox",
    "builtin:cat": "photos/cat",
    "builtin:cat-indoors": "photos/cat-indoors",
}
_HUB = "https://huggingface.co/"
_DATA_KEYS = ("path", "validation", "class_path")


def paths_of(file: SweepFile) -> dict[str, str]:
    values = {key: getattr(file.header, key) for key in _MODEL_KEYS}
    values |= {f"data.{key}": getattr(file.data, key) for key in _DATA_KEYS}
    values |= {f"data.folders.{number}": each.path for number, each in enumerate(file.data.folders)}
    values["train.start_from"] = file.train.start_from
    values["samples.model"] = file.samples.model
    values["samples.likeness_model"] = file.samples.likeness_model
    values["samples.face_model"] = file.samples.face_model
    values["samples.prompt_model"] = file.samples.named_prompt_model
    return {key: value for key, value in values.items() if isinstance(value, str)}


def with_paths(file: SweepFile, change: Callable[[str, str], str]) -> SweepFile:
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


def with_absolute_paths(file: SweepFile) -> SweepFile:
    folder = file.document.folder
    installed = folder == BUNDLED and BUNDLED.name == "bundled"

    def absolute(key: str, name: str) -> str:
        if name.lower() == DIGITS:
            return DIGITS
        if (
            not key.startswith(("data.", "train."))
            and name.startswith(_HUB)
            and not re.search("/(blob|resolve|tree)/", name)
        ):
            return name.removeprefix(_HUB).rstrip("/")
        if key.startswith("data.") and (on_the_hub := address_for(name)):
            return on_the_hub
        if mirror := mirror_of(name):
            return str(fetch(mirror))
        if fault := address_fault(name):
            raise file.document.located([Problem(f"{fault} Download it first.", key)])
        # A path typed on the command line, or in an installed package's file, starts at the current folder.
        start = Path.cwd() if installed or file.document.places.get(key) == "--set" else folder
        try:
            typed = typed_path(built_in(name))
            path = fetch((start / typed).resolve())  # the file itself may be in a bucket
            is_local = path.exists() or typed.is_absolute() or name.startswith(".") or typed.suffix == ".safetensors"
        except (OSError, RuntimeError) as error:
            raise file.document.located([Problem(f"isn't a usable path ({error}).", key)]) from None
        if is_local or key.startswith(("data.", "train.")):
            return str(path)
        return name.rstrip("/")

    # These are only read by `export` and for trainer.command, and may hold tokens, so they are never copied.
    imported_from = [str((folder / typed_path(name)).absolute()) for name in file.header.imported_from]
    file = replace(file, header=file.header.model_copy(update={"imported_from": imported_from}))
    return with_paths(_with_the_trainers_folder(file), absolute)


def _with_the_trainers_folder(file: SweepFile) -> SweepFile:
    """The folder that trainer.command runs in, which is the sweep file's unless another is named."""
    if file.trainer.command is None:
        return file
    start = Path.cwd() if file.document.places.get("trainer.folder") == "--set" else file.document.folder
    folder = (start / typed_path(file.trainer.folder or ".")).resolve()
    return replace(file, trainer=file.trainer.model_copy(update={"folder": str(folder)}))
