"""The two files that judge faces: a detector, and an embedder. Finding them needs no OpenCV and no torch."""

from pathlib import Path

from trainable.errors import InputError
from trainable.formats.buckets import local_name
from trainable.models.downloads import Download, is_on_the_hub
from trainable.models.hub import file_sizes, revision_of

_DETECTOR = "opencv/face_detection_yunet"
_KEY = "samples.face_model"
_FOLDER_HOLDS = "a YuNet detector, with yunet in its name, and an embedder such as SFace, both as .onnx files"


def face_downloads(name: str) -> list[Download]:
    """What a face model needs from the Hub: its embedder, and then the detector. A folder has both, and needs none."""
    if not is_on_the_hub(name):
        face_files(name)
        return []
    return [_download(name, is_the_detector=False), _download(_DETECTOR, is_the_detector=True)]


def face_files(name: str) -> tuple[Path, Path]:
    """The embedder's file and the detector's, on this machine."""
    if is_on_the_hub(name):
        embedder, detector = map(_fetched_file, face_downloads(name))
        return embedder, detector
    folder = Path(local_name(name))
    names = [path.name for path in folder.glob("*") if path.is_file()]
    embedder_name, detector_name = _plainest(names, is_the_detector=False), _plainest(names, is_the_detector=True)
    if not (embedder_name and detector_name):
        raise InputError.at(_KEY, f"{name} should be a folder that holds {_FOLDER_HOLDS}.")
    return folder / embedder_name, folder / detector_name


def _fetched_file(download: Download) -> Path:
    [file] = download.sizes
    return Path(download.fetch(), file)


def _download(repository: str, is_the_detector: bool) -> Download:
    remedy = f"Name a folder that holds {_FOLDER_HOLDS}."
    revision = revision_of(repository, "README.md", _KEY)
    if revision is None:
        raise InputError.at(_KEY, f"{repository} can't be fetched just now. {remedy}")
    sizes = file_sizes(repository, revision)
    file = _plainest(list(sizes), is_the_detector)
    if file is None:
        raise InputError.at(_KEY, f"{repository} has no .onnx file of a face model. {remedy}")
    return Download(repository, revision, {file: sizes[file]}, variants={})


def _plainest(names: list[str], is_the_detector: bool) -> str | None:
    """The file with the shortest name, since a quantised copy adds to the name of its original."""
    fitting = [
        name for name in names if name.lower().endswith(".onnx") and ("yunet" in name.lower()) == is_the_detector
    ]
    return min(sorted(fitting), key=len, default=None)
