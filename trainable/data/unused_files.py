"""Files in a data folder that aren't trained on. Each is known to be harmless, or is named in a warning."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from trainable.data.clips import VIDEO_SUFFIXES
from trainable.phrases import counted, first_few

_HARMLESS = re.compile(
    r"""
    thumbs\.db | desktop\.ini | .*:zone\.identifier     # Windows' litter
    | (readme|licen[cs]e)(\.\w+)?
    | .*\.(xmp|aae)                                     # photo editors' notes
    | .*\.(npz|ya?ml|toml)                              # other trainers' caches and configs
    """,
    re.IGNORECASE | re.VERBOSE,
)
_CLASS_FOLDER = re.compile(r"regs?([-_ ].*)?|regulari[sz]ation.*|class[-_ ]?(images|data|imgs).*", re.IGNORECASE)
_REMEDIES = {
    (".parquet", ".zip"): "To train on what is in one, name it as data.path, or under data.folders.",
    tuple(VIDEO_SUFFIXES): "Only a video model, such as Wan, trains on clips.",
    (".arrow",): "Save the data set as parquet, with its `to_parquet`.",
    (".tar", ".gz", ".7z", ".rar"): "Unpack an archive to train on what is in it.",
    (".txt", ".caption", ".csv", ".tsv", ".json", ".jsonl", ".xlsx"): (
        "A caption is read from metadata.csv or metadata.jsonl, or else from a .txt beside its image, of the same name."
    ),
}


def unread_file_warnings(root: Path, unread: Iterable[Path]) -> Iterator[str]:
    """Yields a warning for each kind of file that the user may have meant to be read."""
    by_remedy: dict[str, list[Path]] = defaultdict(list)
    for path in unread:
        if not _HARMLESS.fullmatch(path.name):
            by_remedy[_remedy_for(path)].append(path)
    for remedy, paths in by_remedy.items():
        yield f"{counted(len(paths), 'file')} won't be read: {named_from(root, paths)}. {remedy}".strip()


def without_class_images(root: Path, pictures: list[Path], warnings: list[str]) -> list[Path]:
    """Leaves out the pictures in folders such as `reg`, with a warning, unless there are no others."""
    class_folders = {path: _class_folder_of(root, path) for path in pictures}
    others = [path for path in pictures if class_folders[path] is None]
    if not others:
        return pictures
    for folder in dict.fromkeys(class_folders.values()):
        if folder is not None:
            warnings.append(
                f"{folder} looks like class images, and is left out. To use them for prior preservation, name it as "
                "data.class_path, with a data.class_prompt. To train on them as the subject, rename it."
            )
    return others


def named_from(root: Path, paths: Iterable[Path]) -> str:
    """Lists the first few paths for a message, each as it is seen from the data folder."""
    return first_few([path.relative_to(root) for path in paths])


def _remedy_for(path: Path) -> str:
    for suffixes, remedy in _REMEDIES.items():
        if path.suffix.lower() in suffixes:
            return remedy
    return ""


def _class_folder_of(root: Path, path: Path) -> Path | None:
    """The outermost folder between the root and a file that is named like one of class images."""
    folder = root
    for name in path.parent.relative_to(root).parts:
        folder /= name
        if _CLASS_FOLDER.fullmatch(name):
            return folder
    return None
