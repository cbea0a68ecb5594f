"""Reading the data of a recipe of sd-scripts or musubi-tuner, from its dataset TOML or else from its own keys.

A subset's key overrules its dataset's, which overrules [general], which overrules the training file.
"""

import re
from pathlib import Path

from search.trainers.job import TrainingJob
from search.trainers.settings import Settings, as_list
from search.trainers.source_files import SourceFile
from search.trainers.translation.data import (
    PLACEHOLDER_FOLDER,
    FolderEntry,
    note_caption_endings,
    set_class_images,
    set_edit_sources,
    set_folders,
    set_frames,
    set_resolution,
    set_tag_shuffle,
)

_FOLDER_KEYS = ("image_dir", "image_directory", "video_directory")


def read_data(job: TrainingJob, settings: Settings, dataset_file: SourceFile | None) -> int:
    """Fills in the job's data, and returns the batch size on one GPU, which a dataset file may set too."""
    if dataset_file:
        subsets = _subsets_of(dataset_file, settings)
        _read_folders_of_subsets(job, settings, subsets)
    else:
        subsets = []
        _read_folders_of_the_training_file(job, settings)
    class_weight = settings.number("prior_loss_weight")
    job.train["prior_loss_weight"] = class_weight if "class_path" in job.data else None

    subsets = subsets or [settings]
    _read_sizes_and_tags(job, subsets)
    if job.family.frames_a_second:
        _read_frames(job, subsets)

    held_out_shares = [subset.number("validation_split") or None for subset in subsets]
    job.data["validation"] = job.one_for_all("validation_split", held_out_shares)
    job.data["random_flip"] = job.one_for_all("flip_aug", [subset.flag("flip_aug") for subset in subsets])
    dropouts = [subset.number("caption_dropout_rate", default=0) for subset in subsets]
    job.train["caption_dropout"] = job.one_for_all("caption_dropout_rate", dropouts)

    endings = [subset.text("caption_extension", "caption_extention") for subset in subsets]  # it takes both spellings
    if job.data.get("path") != PLACEHOLDER_FOLDER:
        note_caption_endings(job, "caption_extension", endings)

    usual_batch_size = settings.count("train_batch_size")
    return job.one_for_all("batch_size", [subset.count("batch_size", default=usual_batch_size) for subset in subsets])


def _subsets_of(dataset_file: SourceFile, settings: Settings) -> list[Settings]:
    """Returns a table for each folder. musubi-tuner has no subsets, so each of its datasets is one."""
    file = settings.add_inner({key: dataset_file.values.get(key) for key in ("general", "datasets")}, prefix="")
    general = file.section("general", outer=settings)
    subsets = []
    for dataset in file.sections("datasets", outer=general):
        subsets += dataset.sections("subsets", outer=dataset) or [dataset]
    return subsets


def _read_folders_of_subsets(job: TrainingJob, settings: Settings, subsets: list[Settings]) -> None:
    settings.mark_as_read("datasets", "train_data_dir", "reg_data_dir")  # it ignores those folders beside subsets
    usual_repeats = settings.count("dataset_repeats")
    folders, class_folders = [], []
    for subset in subsets:
        folder = FolderEntry(
            path=subset.path(*_FOLDER_KEYS),
            prompt=subset.text("class_tokens"),
            repeats=subset.count("num_repeats", default=usual_repeats),
            takes_clips=bool(subset.path("video_directory")),
        )
        if subset.flag("is_reg"):
            class_folders.append(folder)
        else:
            folders.append(folder)
        if subset.get("control_directory"):
            set_edit_sources(job, 1, settings.origin)
    set_folders(job, folders)
    set_class_images(job, class_folders)


def _read_folders_of_the_training_file(job: TrainingJob, settings: Settings) -> None:
    repeats = settings.count("dataset_repeats")
    has_a_metadata_file = bool(settings.values.get("in_json"))  # without one, subfolders' names give the repeats
    set_folders(job, [FolderEntry(settings.path("train_data_dir"), repeats=repeats if has_a_metadata_file else None)])
    class_folder = settings.path("reg_data_dir")
    if class_folder:
        set_class_images(job, [FolderEntry(class_folder, prompt=_class_name(Path(class_folder)))])


def _class_name(folder: Path) -> str:
    """Returns "dog" for a folder with a subfolder like 1_dog, or "" if there is none on this machine."""
    try:
        subfolders = sorted(folder.iterdir())
    except (OSError, ValueError):
        return ""
    for subfolder in subfolders:
        found = re.fullmatch(r"\d+_(.+)", subfolder.name)
        if found:
            return found[1]
    return ""


def _read_sizes_and_tags(job: TrainingJob, subsets: list[Settings]) -> None:
    """Reads what class images don't have of their own here: they follow the subject's images."""
    of_the_subject = [subset for subset in subsets if not subset.flag("is_reg")] or subsets
    for subset in subsets:
        subset.mark_as_read("resolution", "enable_bucket")
    sizes = [(subset.path(*_FOLDER_KEYS), subset.get("resolution")) for subset in of_the_subject]
    set_resolution(job, sizes, has_buckets=any(subset.flag("enable_bucket") for subset in subsets))

    kept_tags, separators = [], []
    for subset in of_the_subject:
        kept_tags.append(subset.count("keep_tokens", default=0) if subset.flag("shuffle_caption") else None)
        separators += [subset.text("caption_separator"), subset.text("keep_tokens_separator")]
    set_tag_shuffle(job, "shuffle_caption", kept_tags, separators)


def _read_frames(job: TrainingJob, subsets: list[Settings]) -> None:
    lengths = []
    for subset in subsets:
        lengths += as_list(subset.get("target_frames"))
        # The note of `set_frames` says how clips are cut here instead.
        subset.mark_as_read("frame_extraction", "frame_stride", "frame_sample", "source_fps")
    set_frames(job, lengths)

    longest = max(subset.count("max_frames", default=0) for subset in subsets)
    if longest:
        remedy = "Set data.frames for longer pieces, if every clip is that long."
        job.notes.append(f"max_frames: clips are cut into pieces, and not used whole up to {longest} frames. {remedy}")
