"""Which of a Hub repository's files a sweep needs, and fetching them. A model then loads from a folder."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

from trainable.errors import InputError, SweepError, redact
from trainable.formats.buckets import local_name
from trainable.models.hub import PICKLES, cached_folder, explain_refusal, file_sizes, revision_of
from trainable.models.weight_files import Variant, is_weights_of, is_whole_set

# Groups of variants, the best first. Any one of a group is as good as another.
Preference = Sequence[Sequence[Variant]]

_PLAIN_FILES: Preference = ((None,),)
_SETTINGS_NAME = re.compile(r"(?!.*\.index\.).*\.(json|txt|model|jinja)")  # configs, and a tokenizer's files
_SECONDS_BETWEEN_TRIES = (2, 10, 30)
_CHECK_THE_NETWORK = "Check the network, and that HF_HUB_OFFLINE isn't set."


@dataclass(frozen=True)
class Download:
    """The files to take from one commit of one repository. The driver chooses them, so every node loads the same."""

    repository: str
    revision: str
    sizes: dict[str, int]  # in bytes, by each file's path
    variants: dict[str, Variant]  # by the folder of each part that has weights

    @classmethod
    def choose(cls, repository: str, revision: str, key: str, parts: Mapping[str, Preference]) -> Self:
        """Chooses the settings and one set of weights from each folder in `parts`.

        `parts` gives each folder the variants that would do, or none if it needs no weights. An error names `key`.
        """
        listing = file_sizes(repository, revision)
        chosen: list[str] = []
        variants: dict[str, Variant] = {}
        for folder, preference in parts.items():
            files = [path for path in listing if PurePosixPath(path).parent == PurePosixPath(folder)]
            chosen += [path for path in files if _SETTINGS_NAME.fullmatch(PurePosixPath(path).name)]
            if not preference:
                continue
            variants[folder], weights = _best_weights(files, preference, cached_folder(repository, revision))
            if not weights:
                raise InputError.at(key, _why_no_weights(repository, folder, files))
            chosen += weights
        return cls(repository, revision, {path: listing[path] for path in chosen}, variants)

    @classmethod
    def of_one_model(
        cls, repository: str, key: str, revision: str | None = None, wanted: Preference = _PLAIN_FILES
    ) -> Self:
        """Chooses the files of a repository that is a single model, such as a judge or a VAE, and not a pipeline."""
        commit = revision or revision_of(repository, "config.json", key)
        if commit is None:
            raise InputError.at(key, f"{repository} has no config.json, or it can't be fetched just now.")
        return cls.choose(repository, commit, key, {"": wanted})

    @property
    def folder(self) -> Path:
        """Where this machine keeps the files."""
        return cached_folder(self.repository, self.revision)

    def missing(self) -> dict[str, int]:
        """Returns the size of each file that this machine lacks."""
        return {path: size for path, size in self.sizes.items() if not (self.folder / path).exists()}

    def missing_bytes(self) -> int:
        return sum(self.missing().values())

    def fetch(self, on_bytes: Callable[[int], None] = lambda _: None) -> str:
        """Fetches what is missing, and returns the folder. A file that has arrived whole is never fetched again."""
        from httpx2 import HTTPError

        # The weights come last, so that an interrupted download of ours never has all of them.
        for path in sorted(self.missing(), key=_belongs_to_weights):
            try:
                self._fetch_one(path, on_bytes)
            except (HTTPError, OSError, RuntimeError) as error:
                if self._has_all_its_weights():
                    break  # another tool has cached it, without settings that its loader may never read
                raise SweepError(redact(self._explain(error, path))) from None
        return str(self.folder)

    def _fetch_one(self, path: str, on_bytes: Callable[[int], None]) -> None:
        from huggingface_hub import hf_hub_download

        def attempt() -> None:
            hf_hub_download(self.repository, path, revision=self.revision, tqdm_class=_byte_counter(on_bytes))

        for seconds in _SECONDS_BETWEEN_TRIES:
            try:
                return attempt()
            except RuntimeError:  # Xet's error for a cut connection or a busy server; plain HTTP retries by itself
                on_bytes(0)
                time.sleep(seconds)
        return attempt()

    def _has_all_its_weights(self) -> bool:
        return bool(self.variants) and not any(_belongs_to_weights(path) for path in self.missing())

    def _explain(self, error: Exception, path: str) -> str:
        stopped = f"stopped downloading at {path}: {error}. {_CHECK_THE_NETWORK}"
        cause = explain_refusal(self.repository, error) or stopped
        arrived = len(self.sizes) - len(self.missing())
        progress = f"{arrived} of its {len(self.sizes)} files are here, and the same command goes on from there."
        return f"{self.repository} {cause} {progress}"


def is_on_the_hub(name: str) -> bool:
    """Whether a model's name is a repository's. A path is absolute by the time that it gets here."""
    return not Path(name).is_absolute()


def model_folder(name: str, key: str) -> str:
    """Returns this machine's folder for a single model, which it first fetches from the Hub or a bucket if need be."""
    if is_on_the_hub(name):
        return Download.of_one_model(name, key).fetch()
    return local_name(name)


def _belongs_to_weights(path: str) -> bool:
    """Whether a file holds weights, or is the index of their shards."""
    return "safetensors" in path


def _best_weights(files: list[str], preference: Preference, cache: Path) -> tuple[Variant, list[str]]:
    """Returns the best variant that is whole, and its files. Among equals, one that is cached saves a download."""
    for equals in preference:
        whole_sets = []
        for variant in equals:
            paths = [path for path in files if is_weights_of(variant, path)]
            if not is_whole_set(paths):
                continue
            if all((cache / path).exists() for path in paths):
                return variant, paths
            whole_sets.append((variant, paths))
        if whole_sets:
            return whole_sets[0]
    return None, []


def _why_no_weights(repository: str, folder: str, files: list[str]) -> str:
    where = f"the {folder} of {repository}" if folder else repository
    has_pickles = any(path.endswith(PICKLES) for path in files)
    has_safetensors = any(path.endswith(".safetensors") for path in files)
    if has_pickles and not has_safetensors:
        remedy = "Name a copy that has .safetensors files, or convert it and name that folder."
        return f"{where} has only pickled weights, which can run code when loaded. {remedy}"
    return f"{where} has no whole set of .safetensors weights, or the Hub didn't list them. {_CHECK_THE_NETWORK}"


def _byte_counter(on_bytes: Callable[[int], None]) -> Any:
    """Makes a class that the Hub's client takes for a progress bar, and that reports to `on_bytes` instead."""

    def ignore(*_: Any, **__: Any) -> None:
        pass

    class ByteCounter:
        """Passes on the bytes that are written. Those that only arrive count as 0, which is still a sign of life."""

        __init__ = __exit__ = close = set_postfix_str = set_transfer_postfix_str = ignore

        def __enter__(self) -> Self:
            return self

        def update(self, written: int) -> None:
            on_bytes(written)

        def update_transfer(self, arrived: int) -> None:
            on_bytes(0)

    return ByteCounter
