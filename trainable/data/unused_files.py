"""Files in a data folder that aren't trained on. Each is known to be harmless, or is named in a warning.

So is any that is trained on, though it looks as if it only belongs to a clip.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from trainable.data.clips import CLIP_SUFFIXES
from trainable.phrases import counted, first_few

# Systems' litter, photo editors' notes, a data set's own papers, and other trainers' caches.
_HARMLESS = re.compile(
    r"thumbs\.db|desktop\.ini|(readme|licen[cs]e)(\.\w+)?|.*\.(xmp|aae|npz|ya?ml|toml)|.*:zone\.identifier",
    re.IGNORECASE,
)
_CLASS_FOLDER = re.compile(r"regs?([-_ ].*)?|regulari[sz]ation.*|class[-_ ]?(images|data|imgs).*", re.IGNORECASE)
_OF_A_CLIP = r"(thumb(nail)?|poster|preview|cover|first[-_ ]?frame|audio|control|depth|pose|canny|ref(erence)?|proxy)s?"
_COMPANIONS_ENDING = re.compile(rf"[-_. ]{_OF_A_CLIP}$")
_COMPANIONS_FOLDER = re.compile(rf"(.*[-_ ])?{_OF_A_CLIP}([-_ ].*)?")
_REMEDIES = {
    (".parquet", ".zip"): "To train on what is in one, name it as data.path, or under data.folders.",
    tuple(CLIP_SUFFIXES): "Only a video model, such as Wan, trains on clips.",
    (".arrow",): "Save the data set as parquet, with its `to_parquet`.",
    (".tar", ".gz", ".7z", ".rar"): "Unpack an archive to train on what is in it.",
    (".txt", ".caption", ".csv", ".tsv", ".json", ".jsonl", ".xlsx"): (
        "A caption is read from metadata.csv or metadata.jsonl, or else from a .txt beside its image, of the same name."
    ),
}


def taken_for_masks(root: Path, masks: Collection[Path]) -> str:
    """The warning for images that only their content shows to be masks."""
    return (
        f"These are black and white, and named and shaped like another picture, so they are taken for masks: "
        f"{_named(root, sorted(masks))}. To train on one as a picture, give it a .txt caption or another name."
    )


def without_class_images(root: Path, pictures: list[Path], warnings: list[str]) -> list[Path]:
    folders = {path: _class_folder(root, path) for path in pictures}
    if not all(folders.values()):
        pictures = [path for path in pictures if not folders[path]]
        warnings += [
            f"{folder} looks like class images, and is left out. To use them for prior preservation, name it as "
            "data.class_path, with a data.class_prompt. To train on them as the subject, rename it."
            for folder in dict.fromkeys(filter(None, folders.values()))
        ]
    return pictures


def unused_masks(root: Path, masks: Collection[Path], are_wanted: bool) -> Iterator[str]:
    if masks:
        why = "No picture has their name." if are_wanted else "With `masked_loss: true` under train, they would be."
        yield f"{counted(len(masks), 'mask')} won't be trained on, or applied: {_named(root, sorted(masks))}. {why}"


def masks_that_move(root: Path, masks: list[Path]) -> Iterator[str]:
    """The warning for masks that are clips themselves."""
    if masks:
        remedy = "A clip's mask must be one still picture, which is white wherever the subject goes."
        yield f"These masks are clips, and are left out: {_named(root, masks)}. {remedy}"


def companions_of_clips(root: Path, trained_on: list[Path]) -> Iterator[str]:
    """The warning for a clip's thumbnail, its depth video and the like, which would be trained on as examples."""
    clips = [path for path in trained_on if path.suffix.lower() in CLIP_SUFFIXES]
    names, places = Counter(clip.stem.lower() for clip in clips), {clip.with_suffix("") for clip in clips}

    def is_a_companion(path: Path) -> bool:
        stem, is_a_clip = path.stem.lower(), path.suffix.lower() in CLIP_SUFFIXES
        if _COMPANIONS_ENDING.search(stem):
            return _COMPANIONS_ENDING.sub("", stem) in names
        if path.parent != root and _COMPANIONS_FOLDER.fullmatch(path.parent.name.lower()):
            other_clips_of_its_name = names[stem] - (1 if is_a_clip else 0)
            return other_clips_of_its_name > 0
        bare = path.with_suffix("")  # a.jpg and a.mp4.jpg both belong to a.mp4
        return not is_a_clip and (bare in places or bare.with_suffix("") in places)

    if companions := list(filter(is_a_companion, trained_on)):
        remedy = "Move out any that is only its thumbnail, a control video or a copy."
        yield f"These are named after a clip, and are trained on too: {_named(root, companions)}. {remedy}"


def unused_files(root: Path, files: Collection[Path]) -> Iterator[str]:
    by_remedy: dict[str, list[Path]] = {}
    for path in files:
        if not _HARMLESS.fullmatch(path.name):
            remedy = next((remedy for kinds, remedy in _REMEDIES.items() if path.suffix.lower() in kinds), "")
            by_remedy.setdefault(remedy, []).append(path)
    for remedy, paths in by_remedy.items():
        yield f"{counted(len(paths), 'file')} won't be read: {_named(root, paths)}. {remedy}".strip()


def _class_folder(root: Path, path: Path) -> Path | None:
    folders = path.parts[len(root.parts) : -1]
    depths = (depth for depth, name in enumerate(folders, 1) if _CLASS_FOLDER.fullmatch(name))
    return next((root.joinpath(*folders[:depth]) for depth in depths), None)


def _named(root: Path, paths: list[Path]) -> str:
    return first_few([path.relative_to(root) for path in paths])
