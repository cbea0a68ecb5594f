"""Which of a Hub repository's files a sweep needs, and fetching them. A model then loads from a folder."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

from trainable.errors import InputError, SweepError, redact
from trainable.formats.buckets import local_name
from trainable.models.hub import PICKLES, cached_folder, file_sizes, refusal, revision_of

Variant = str | None  # of a part's weights, such as "fp16". None is the plain files.
# Groups of variants, the best first. Any one of a group is as good as another.
Preference = Sequence[Sequence[Variant]]

_SETTINGS = re.compile(r"(?!.*\.index\.).*\.(json|txt|model|jinja)")  # configs, and a tokenizer's files
_WEIGHTS = re.compile(r"(diffusion_pytorch_)?model(\.\w+)?(-\d+-of-(?P<shards>\d+))?(\.\w+)?\.safetensors(\.index.*)?")
_NO_VARIANT = {"safetensors", "index", "json"}
_SECONDS_BETWEEN_TRIES = (2, 10, 30)  # the Hub's client tries plain HTTP again by itself
_CHECK = "Check the network, and that HF_HUB_OFFLINE isn't set."


@dataclass(frozen=True)
class Download:
    """The files to take from one commit of one repository. The driver chooses them, so every node loads the same."""

    repository: str
    revision: str
    sizes: dict[str, int]  # in bytes, by each file's path
    variants: dict[str, Variant]  # by the folder of each part that has weights

    @classmethod
    def choose(cls, repository: str, revision: str, key: str, parts: Mapping[str, Preference]) -> Self:
        """`parts` gives each folder the variants that would do, or none if it needs no weights."""
        listing, variants = file_sizes(repository, revision), {}
        sizes: dict[str, int] = {}
        for folder, wanted in parts.items():
            files = [name for name in listing if PurePosixPath(name).parent == PurePosixPath(folder)]
            chosen = [name for name in files if _SETTINGS.fullmatch(PurePosixPath(name).name)]
            if wanted:
                variants[folder], weights = _weights_among(files, wanted, cached_folder(repository, revision))
                if not weights:
                    raise InputError.at(key, _lack_of_weights(repository, folder, files))
                chosen += weights
            sizes |= {name: listing[name] for name in chosen}
        return cls(repository, revision, sizes, variants)

    @classmethod
    def of_one_model(
        cls, repository: str, key: str, revision: str | None = None, wanted: Preference = ((None,),)
    ) -> Self:
        """For a repository that is a single model, and no pipeline."""
        commit = revision or revision_of(repository, "config.json", key)
        if commit is None:
            raise InputError.at(key, f"{repository} has no config.json, or it can't be fetched just now.")
        return cls.choose(repository, commit, key, {"": wanted})

    @property
    def folder(self) -> Path:
        """Where this machine keeps the files."""
        return cached_folder(self.repository, self.revision)

    def missing(self) -> dict[str, int]:
        """The size of each file that this machine lacks."""
        return {name: size for name, size in self.sizes.items() if not (self.folder / name).exists()}

    def missing_bytes(self) -> int:
        """How much of it this machine lacks."""
        return sum(self.missing().values())

    def fetch(self, on_bytes: Callable[[int], None] = lambda _: None) -> str:
        """Fetches what is missing, and returns the folder. A file that has arrived whole is never fetched again."""
        from httpx2 import HTTPError

        for name in self.missing():
            try:
                self._fetch_one(name, on_bytes)
            except (HTTPError, OSError, RuntimeError) as error:
                if self.variants and not any("safetensors" in lacking for lacking in self.missing()):
                    break  # another tool has cached it without settings that its loader may never read
                kept = f"{len(self.sizes) - len(self.missing())} of its {len(self.sizes)} files are here"
                cause = refusal(self.repository, error) or f"stopped downloading at {name}: {error}. {_CHECK}"
                raise SweepError(redact(f"{self.repository} {cause} {kept}, and the same command goes on.")) from None
        return str(self.folder)

    def _fetch_one(self, name: str, on_bytes: Callable[[int], None]) -> None:
        """Xet, the Hub's usual transport, raises a plain RuntimeError for a cut connection and for a busy server."""
        from huggingface_hub import hf_hub_download

        for pause in (*_SECONDS_BETWEEN_TRIES, None):
            try:
                hf_hub_download(self.repository, name, revision=self.revision, tqdm_class=_counter_for(on_bytes))
                return
            except RuntimeError:
                if pause is None:
                    raise
                on_bytes(0)
                time.sleep(pause)


def is_on_the_hub(name: str) -> bool:
    """Whether a model's name is a repository's. A path is absolute by the time that it gets here."""
    return not Path(name).is_absolute()


def model_folder(name: str, key: str) -> str:
    """This machine's folder for a single model, whether it is on the Hub, in a bucket or here."""
    return Download.of_one_model(name, key).fetch() if is_on_the_hub(name) else local_name(name)


def _weights_among(files: list[str], wanted: Preference, cache: Path) -> tuple[Variant, list[str]]:
    """The best variant that is whole, and its files. Among equals, one that is here already spares a download."""
    for equals in wanted:
        by_variant = {variant: [name for name in files if is_weights_of(variant, name)] for variant in equals}
        whole = [(variant, names) for variant, names in by_variant.items() if _is_whole(names)]
        here = [(variant, names) for variant, names in whole if all((cache / name).exists() for name in names)]
        if whole:
            return (here or whole)[0]
    return None, []


def is_weights_of(variant: Variant, path: str) -> bool:
    """Whether a file holds this variant's weights, or is the index of their shards."""
    name = PurePosixPath(path).name
    marks = set(re.findall(r"\.(\w+)", name)) - _NO_VARIANT
    return bool(_WEIGHTS.fullmatch(name)) and marks == ({variant} if variant else set())


def _is_whole(paths: list[str]) -> bool:
    """Whether these are one file of weights, or every shard and their index."""
    weights = [_WEIGHTS.fullmatch(PurePosixPath(path).name) for path in paths if path.endswith(".safetensors")]
    counts = [int(name["shards"]) for name in weights if name and name["shards"]]
    if len(counts) < len(weights):
        return True
    return any(path.endswith(".json") for path in paths) and len(counts) >= max(counts, default=1)


def _lack_of_weights(repository: str, folder: str, files: list[str]) -> str:
    where = f"the {folder} of {repository}" if folder else repository
    if any(name.endswith(PICKLES) for name in files) and not any(name.endswith(".safetensors") for name in files):
        remedy = "Name a copy that has .safetensors files, or convert it and name that folder."
        return f"{where} has only pickled weights, which can run code when loaded. {remedy}"
    return f"{where} has no whole set of .safetensors weights, or the Hub didn't list them. {_CHECK}"


def _counter_for(on_bytes: Callable[[int], None]) -> Any:
    """What the Hub's client takes for a progress bar."""

    def ignore(*_: Any, **__: Any) -> None:
        pass

    class Counter:
        """Passes on the bytes that are written. Those that only arrive count as 0, which is still a sign of life."""

        __init__ = __exit__ = close = set_postfix_str = set_transfer_postfix_str = ignore
        update = staticmethod(on_bytes)
        update_transfer = staticmethod(lambda _: on_bytes(0))

        def __enter__(self) -> Self:
            return self

    return Counter
