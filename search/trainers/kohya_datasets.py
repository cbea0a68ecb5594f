"""kohya's and musubi's dataset TOML. A subset's key beats its dataset's, then [general], then the training file."""

import json
import re
from pathlib import Path
from typing import Any

from search.trainers.job import NO_FOLDER, TrainingJob
from search.trainers.settings import Settings
from search.trainers.source_files import SourceFile
from trainable.config import Recipe


def read(job: TrainingJob, given: Settings, source: SourceFile | None) -> int:
    """Returns the batch size."""
    subsets, class_folder, repeats = [], given.path("reg_data_dir"), given.count("dataset_repeats")
    if source:
        given.get("datasets", "train_data_dir")
        file = given.add_inner({key: source.values.get(key) for key in ("general", "datasets")}, "")
        for dataset in file.sections("datasets", file.section("general", given)):
            subsets += dataset.sections("subsets", dataset) or [dataset]
    folders, class_images = list[dict[str, Any]](), list[dict[str, Any]]()
    for each in subsets:
        folder = {
            "path": each.path("image_dir", "image_directory", "video_directory"),
            "prompt": each.text("class_tokens"),
            "takes_clips": bool(each.path("video_directory")),
        }
        (class_images if each.flag("is_reg") else folders).append(
            folder | {"repeats": each.count("num_repeats", default=repeats)}
        )
        job.check_sources(1 if each.get("control_directory") else 0, given.origin)
    if not source:  # without in_json, the repeats are in its subfolders' names
        folders = [{"path": given.path("train_data_dir"), "repeats": repeats if given.values.get("in_json") else None}]
    job.set_folders(folders)
    if class_folder and not source:
        class_images = [{"path": class_folder, "prompt": _class_of(Path(class_folder))}]
    job.set_class_images([each["path"] for each in class_images], class_images[0]["prompt"] if class_images else "")
    weight = given.number("prior_loss_weight")
    job.train["prior_loss_weight"] = weight if class_images else None

    subsets = subsets or [given]
    trained_on = [each for each in subsets if not each.flag("is_reg")] or subsets
    job.set_resolution(
        [each.get("resolution") for each in trained_on],
        max(each.flag("enable_bucket") for each in subsets),
        [each.path("image_dir", "image_directory", "video_directory") for each in trained_on],
    )
    for each in subsets:
        each.get("resolution")  # to mark it as read, since class images take the size of the others
    kept = [each.count("keep_tokens", default=0) if each.flag("shuffle_caption") else None for each in trained_on]
    separators = [each.text(key) for each in trained_on for key in ("caption_separator", "keep_tokens_separator")]
    job.set_tag_shuffle("shuffle_caption", kept, separators)
    if job.family.frames_a_second:
        lengths = [each.get("target_frames") or [] for each in subsets]
        job.set_frames([length for each in lengths for length in (each if isinstance(each, list) else [each])])
        if longest := max(each.count("max_frames", default=0) for each in subsets):
            remedy = "Set data.frames for longer pieces, if every clip is that long."
            job.notes.append(f"max_frames: no clip is taken whole, up to {longest} frames, but in pieces. {remedy}")
        for each in subsets:
            each.get("frame_extraction", "frame_stride", "frame_sample", "source_fps")  # which its note speaks of
    job.data["validation"] = job.agreed(
        "validation_split", [each.number("validation_split") or None for each in subsets]
    )
    job.data["random_flip"] = job.agreed("flip_aug", [each.flag("flip_aug") for each in subsets])
    dropouts = [each.number("caption_dropout_rate", default=0) for each in subsets]
    job.train["caption_dropout"] = job.agreed("caption_dropout_rate", dropouts)
    kinds = {each.text("caption_extension", "caption_extention").lower().lstrip(".") for each in subsets}
    if not kinds <= {"txt", "caption"} and job.data.get("path") != NO_FOLDER:
        job.notes.append("caption_extension: captions are read from .txt and .caption files, where there are any.")
    return int(
        job.agreed(
            "batch_size", [each.count("batch_size", default=given.count("train_batch_size")) for each in subsets]
        )
    )


def _class_of(folder: Path) -> str:
    """From the name of a subfolder like 1_dog, if it is on this machine."""
    try:
        return next(
            (found[1] for each in sorted(folder.iterdir()) if (found := re.fullmatch(r"\d+_(.+)", each.name))), ""
        )
    except (OSError, ValueError):
        return ""


def write(job: TrainingJob, recipe: Recipe, is_musubi: bool) -> str:
    data, folders = job.data, job.folders
    has_class_images = bool(data.get("class_path")) and not is_musubi
    general = {
        "resolution": [data["resolution"]] * 2,
        "batch_size": recipe.batch_size * (2 if has_class_images else 1),
        "enable_bucket": data["aspect_buckets"],
        "caption_extension": ".txt",
    }
    if is_musubi:
        if any(each.get("prompt") for each in folders):
            job.notes.append("musubi-tuner has no prompt for images without a caption: give each a .txt file.")
        tables = [{"image_directory": each["path"], "num_repeats": each["repeats"]} for each in folders]
        return f"[general]\n{as_toml(general)}" + "".join(f"\n[[datasets]]\n{as_toml(each)}" for each in tables)
    general |= {"flip_aug": data["random_flip"], "caption_dropout_rate": recipe.caption_dropout}
    if data["shuffle_tags"]:
        general |= {"shuffle_caption": True, "keep_tokens": data["keep_tags"]}
    tables = [
        {"image_dir": each["path"], "class_tokens": each.get("prompt"), "num_repeats": each["repeats"]}
        for each in folders
    ]
    if has_class_images:
        tables.append({"image_dir": data.get("class_path"), "class_tokens": data.get("class_prompt"), "is_reg": True})
    subsets = "".join(f"\n[[datasets.subsets]]\n{as_toml(each)}" for each in tables)
    own_keys = [{}, *({"resolution": [side, side]} for side in data["lower_resolutions"])]
    return f"[general]\n{as_toml(general)}" + "".join(f"\n[[datasets]]\n{as_toml(own)}{subsets}" for own in own_keys)


def as_toml(values: dict[str, Any]) -> str:
    """JSON's scalars and lists are TOML's too."""
    return "".join(
        f"{key} = {json.dumps(each, ensure_ascii=False)}\n" for key, each in values.items() if each is not None
    )
