"""A job's folders, and the sizes and captions of their images."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from search.trainers.job import TrainingJob
from trainable.config import MAX_FRAMES
from trainable.data.media import whole_length
from trainable.errors import InputError
from trainable.registry.families import FAMILIES

PLACEHOLDER_FOLDER = "photos/"  # stands in the sweep file where the recipe names no folder

_REPEATS_IN_A_NAME = re.compile(r"\d+_")  # as in kohya's 10_dog


class FolderEntry(NamedTuple):
    """One mention of a folder in a trainer's config."""

    path: str
    prompt: str = ""
    repeats: int | None = None  # None leaves them to the names of its subfolders
    takes_clips: bool = False


def set_folders(job: TrainingJob, entries: Iterable[FolderEntry]) -> None:
    """Sets `data.path` where one plain folder will do, and otherwise `data.folders`."""
    mentions = defaultdict(list)
    for entry in entries:
        if entry.path:
            mentions[entry.path, entry.prompt].append(entry)
    folders = [_merged(job, same_folder) for same_folder in mentions.values()]

    if not folders:
        job.notes.append("data.path: no folder of images is named. Put yours there.")
        job.data["path"] = PLACEHOLDER_FOLDER
    elif len(folders) == 1 and not _needs_its_repeats(folders[0]):
        job.data |= _sweep_file_keys(folders[0]._replace(repeats=None))
    else:
        job.data["folders"] = [_sweep_file_keys(folder) for folder in folders]
    if job.family.edits:
        job.notes.append("data: the pairs must lie in source/ and target/ folders, under the same names.")


def _merged(job: TrainingJob, mentions: list[FolderEntry]) -> FolderEntry:
    """Adds up the repeats of a folder that is named several times."""
    if len(mentions) == 1:
        return mentions[0]
    # musubi-tuner takes a folder's photos from one mention and its clips from another, so those don't add up.
    repeats_by_kind = Counter[bool]()
    for mention in mentions:
        repeats_by_kind[mention.takes_clips] += mention.repeats or 1
    return mentions[0]._replace(repeats=job.one_for_all("num_repeats", list(repeats_by_kind.values())))


def _needs_its_repeats(folder: FolderEntry) -> bool:
    if folder.repeats == 1:  # which must be said only where the folder's name would say otherwise
        return bool(_REPEATS_IN_A_NAME.match(PureWindowsPath(folder.path).name))
    return bool(folder.repeats)


def _sweep_file_keys(folder: FolderEntry) -> dict[str, Any]:
    keys = {"path": folder.path, "prompt": folder.prompt, "repeats": folder.repeats}
    return {key: value for key, value in keys.items() if value}


def set_class_images(job: TrainingJob, folders: Sequence[FolderEntry]) -> None:
    if not folders:
        return
    first = folders[0]
    if any(folder.path != first.path for folder in folders):
        job.notes.append("data.class_path: only the first folder of class images is used.")
    if not first.prompt:
        job.notes.append("data.class_prompt: none is given. Name the class there, for images with no caption.")
    job.data |= {"class_path": first.path, "class_prompt": first.prompt or "a photo", "num_class_images": 1}


def set_edit_sources(job: TrainingJob, source_folders: int, origin: str) -> None:
    """Makes it a job of the family's edit model, if its targets have folders of source images."""
    if not source_folders:
        return
    if job.family.edit_family:
        job.family = FAMILIES[job.family.edit_family]
    if not job.family.edits:
        raise InputError(
            f"{origin}: trains {job.family.title} to edit source images, which diffsweep can't do with it. "
            "For pairs, start from `diffsweep init` with FLUX.2 klein, Flux Kontext or Qwen-Image-Edit."
        )
    if source_folders > job.family.most_sources:
        job.notes.append(
            f"data: each target has {source_folders} sources, and only {job.family.most_sources} can be used."
        )
    elif source_folders > 1:
        job.notes.append("data: each target's later sources must lie in source2/ and so on, beside source/.")


def set_frames(job: TrainingJob, lengths: list[Any]) -> None:
    """Sets the frames of a clip from the lengths that the data sets cut theirs to. A length of 1 is for photos."""
    numbers = [int(length) for length in lengths if str(length).isdecimal()]
    clip_lengths = sorted({whole_length(min(number, MAX_FRAMES)) for number in numbers if number > 1})
    if clip_lengths:
        job.data["frames"] = job.one_for_all("frames", clip_lengths)
        job.notes.append("data: each clip is read at the model's frame rate, and all of it is cut into pieces.")


def set_resolution(job: TrainingJob, sizes: Iterable[tuple[str, Any]], has_buckets: bool) -> None:
    """Sets the resolutions from pairs of a folder and a size that it is trained at, such as 512 or "512,768"."""
    sides_by_folder = defaultdict(set)
    has_an_oblong = False
    for folder, size in sizes:
        shape = _shape_of(size)
        if shape:
            sides_by_folder[folder].add(_square_side(job, shape))
            has_an_oblong |= shape[0] != shape[-1]

    sides = sorted(set().union(*sides_by_folder.values()), reverse=True)
    each_folder_has_every_side = all(len(its_sides) == len(sides) for its_sides in sides_by_folder.values())
    if not sides:
        job.notes.append("resolution: no size is given, so the model's usual one is used.")
        job.data["resolution"] = job.usual.data.resolution
    elif each_folder_has_every_side:
        job.data |= {"resolution": sides[0], "lower_resolutions": sorted(sides[1:])}
    else:
        job.data["resolution"] = job.one_for_all("resolution", sides)

    if has_an_oblong and not has_buckets:
        job.notes.append("resolution: images keep their own shapes, at about that area, instead of one crop.")
    job.data["aspect_buckets"] = has_buckets or has_an_oblong


def _shape_of(size: Any) -> list[int]:
    """Returns the one or two sides in a size, however it is written, or none if it has no number."""
    without_fractions = re.sub(r"\.\d+", "", str(size))
    sides = re.findall(r"[1-9]\d{0,4}", without_fractions)
    return [int(side) for side in sides[:2]]


def _square_side(job: TrainingJob, shape: list[int]) -> int:
    """Returns the side of a square of about this shape's area."""
    width, height = shape[0], shape[-1]
    side = width if width == height else round(math.sqrt(width * height) / 64) * 64
    if job.family.frames_a_second:  # whose trainers take any size, and round it for themselves
        return max(1, round(side / 32)) * 32
    return side


def set_tag_shuffle(
    job: TrainingJob, key: str, kept_tags: Sequence[int | None], separators: Iterable[str] = ()
) -> None:
    """Sets whether tags are shuffled. `key` is the trainer's name for that.

    `kept_tags` has, for each folder, how many tags stay in front, or None if its tags aren't shuffled.
    """
    shuffles = [kept is not None for kept in kept_tags]
    if not shuffles or not job.one_for_all(key, shuffles):
        return
    job.data["shuffle_tags"] = True
    job.data["keep_tags"] = job.one_for_all(f"{key}'s kept tags", [kept for kept in kept_tags if kept is not None])
    if any(separator not in ("", ",") for separator in separators):
        job.notes.append(f"{key}: here only commas part the tags, and data.keep_tags says how many stay in front.")


def note_caption_endings(job: TrainingJob, key: str, endings: Iterable[str]) -> None:
    """Notes if the trainer takes its captions from other files than diffsweep does."""
    if any(ending.lower().lstrip(".") not in ("txt", "caption") for ending in endings):
        job.notes.append(f"{key}: captions are read from .txt and .caption files, where there are any.")
