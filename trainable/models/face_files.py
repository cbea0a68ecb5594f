"""The two files that judge faces: a detector, and an embedder. Finding them needs no OpenCV and no torch."""

from pathlib import Path

from trainable.errors import InputError
from trainable.formats.buckets import local_name
from trainable.models.downloads import Download, is_on_the_hub
from trainable.models.hub import file_sizes, revision_of

_DETECTOR_REPOSITORY = "opencv/face_detection_yunet"
_KEY = "samples.face_model"
_FOLDER_HOLDS = "a YuNet detector, with yunet in its name, and an embedder such as SFace, both as .onnx files"


def face_downloads(name: str) -> list[Download]:
    """Returns the embedder's download and then the detector's. A folder must hold both, and needs none."""
    if not is_on_the_hub(name):
        _files_in_the_folder(name)  # only to refuse one that lacks either
        return []
    return [_download(name, is_the_detector=False), _download(_DETECTOR_REPOSITORY, is_the_detector=True)]


def face_files(name: str) -> tuple[Path, Path]:
    """Returns the embedder's file and the detector's, which it first fetches if need be."""
    if not is_on_the_hub(name):
        return _files_in_the_folder(name)
    embedder, detector = face_downloads(name)
    return _fetched_file(embedder), _fetched_file(detector)


def _files_in_the_folder(name: str) -> tuple[Path, Path]:
    folder = Path(local_name(name))
    filenames = [path.name for path in folder.glob("*") if path.is_file()]
    embedder = _choose_file(filenames, is_the_detector=False)
    detector = _choose_file(filenames, is_the_detector=True)
    if not (embedder and detector):
        raise InputError.at(_KEY, f"{name} should be a folder that holds {_FOLDER_HOLDS}.")
    return folder / embedder, folder / detector


def _fetched_file(download: Download) -> Path:
    [file] = download.sizes
    return Path(download.fetch(), file)


def _download(repository: str, is_the_detector: bool) -> Download:
    remedy = f"Name a folder that holds {_FOLDER_HOLDS}."
    revision = revision_of(repository, "README.md", _KEY)
    if revision is None:
        raise InputError.at(_KEY, f"{repository} can't be fetched just now. {remedy}")
    sizes = file_sizes(repository, revision)
    file = _choose_file(list(sizes), is_the_detector)
    if file is None:
        raise InputError.at(_KEY, f"{repository} has no .onnx file of a face model. {remedy}")
    return Download(repository, revision, {file: sizes[file]}, variants={})


def _choose_file(names: list[str], is_the_detector: bool) -> str | None:
    """Takes the fitting file with the shortest name, since a quantised copy adds to the name of its original."""
    models = [name for name in sorted(names) if name.lower().endswith(".onnx")]
    detectors = [name for name in models if "yunet" in name.lower()]
    embedders = [name for name in models if name not in detectors]
    return min(detectors if is_the_detector else embedders, key=len, default=None)
