"""What `rank` takes from its command line and from a sweep file."""

import math
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from search.planning.judging_plan import MIN_PICTURES
from search.sweep_file.addresses import address_fault
from search.sweep_file.reader import SweepFile
from search.sweep_file.schema import Resources, Search, TrainerSettings
from trainable.config import Recipe
from trainable.data.own_output import own_output_in
from trainable.errors import InputError
from trainable.models.hub import PICKLES
from trainable.objective import PICTURES

MAX_FILES = 500

_OF_THE_FROZEN_MODEL = ("mixed_precision", "quantize", "offload_blocks", "gradient_checkpointing", "guidance_scale")
_OF_THE_JUDGING = ("seed", "max_drift", "keep_weights", "noise_levels")
_OF_THE_MACHINE = ("gpus_per_worker", "cpus_per_worker")
# What trainers keep beside a checkpoint, to resume from.
_TRAINING_STATE = re.compile(r"(optimizer|scheduler|scaler|sampler|random_states)(_\d+)?\.\w+", re.IGNORECASE)


def without_training(file: SweepFile) -> SweepFile:
    """The file's model, data and samples, to judge by pictures. Whatever it says of training or searching is gone."""
    objective = file.objective.function or PICTURES.name
    prompts = len(file.samples.prompts) or 1
    count = file.samples.count or prompts * math.ceil(MIN_PICTURES / prompts)
    return replace(
        file,
        data=file.data.model_copy(update={"class_prompt": None, "class_path": None, "random_flip": False}),
        train=Recipe(**file.train.model_dump(include=set(_OF_THE_FROZEN_MODEL), exclude_unset=True)),
        space={},
        search=Search(objective=objective, **file.search.model_dump(include=set(_OF_THE_JUDGING), exclude_unset=True)),
        resources=Resources(**file.resources.model_dump(include=set(_OF_THE_MACHINE))),
        samples=file.samples.model_copy(update={"count": count}),
        trainer=TrainerSettings(),
    )


def find_files(given: Sequence[Path], results: Path, own_folder: Path) -> list[Path]:
    """Lists the files that were named, and the weights in the folders that were, each once."""
    found: dict[Path, None] = {}
    for name in given:
        for file in _files_named_by(name, results, own_folder):
            found[Path(os.path.normpath(file))] = None
        if len(found) > MAX_FILES:
            raise InputError(f"That is over {MAX_FILES} files, the most that are ranked at once. Name fewer.")
    return list(found)


def _files_named_by(name: Path, results: Path, own_folder: Path) -> list[Path]:
    """Lists a file, or the weights in a folder.

    The results are passed over, since they hold copies and a cache. For a folder inside them, only this ranking's are.
    """
    fault = address_fault(name)
    if fault:
        raise InputError(f"{fault} Download it first.")
    path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 (Path's own can raise)
    if not path.exists():
        raise InputError(f"{name} doesn't exist.")
    if not path.is_dir():
        return [path]
    is_in_the_results = path.resolve() != results and path.resolve().is_relative_to(results)
    files = list(_weights_in(path, passed_over=own_folder if is_in_the_results else results))
    if not files:
        raise InputError(f"{name} holds no .safetensors file.")
    return files


def _weights_in(folder: Path, passed_over: Path, searched: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The weights files under a folder, at any depth. `searched` holds the folders on the way down to it.

    A linked folder is followed unless it lies inside one of those, as `latest` does, or holds one.
    """
    searched = (*searched, folder.resolve())
    paths = sorted(folder.iterdir(), key=_in_natural_order)
    ours: Collection[str] = ()
    if folder.resolve() == passed_over:
        ours = own_output_in(folder, [path.name for path in paths if path.is_dir()])
    for path in paths:
        target = path.resolve()
        if path.name.startswith(".") or path.name in ours or target == passed_over:
            continue
        if path.is_dir():
            repeats = any(target.is_relative_to(other) or other.is_relative_to(target) for other in searched)
            if not (path.is_symlink() and repeats) and not _is_a_saved_state(path):
                yield from _weights_in(path, passed_over, searched)
        elif path.suffix.lower() in (".safetensors", *PICKLES) and not _TRAINING_STATE.fullmatch(path.name):
            yield path


def _is_a_saved_state(folder: Path) -> bool:
    """Whether it is what sd-scripts resumes from, which repeats the weights of the checkpoint beside it."""
    checkpoint = folder.with_name(f"{folder.name.removesuffix('-state')}.safetensors")
    return folder.name.endswith("-state") and checkpoint.is_file()


def _in_natural_order(path: Path) -> list[int | str]:
    """A key to sort by, under which step 500 comes before step 1000."""
    return [int(piece) if piece.isdecimal() else piece.lower() for piece in re.split(r"(\d+)", path.name)]
