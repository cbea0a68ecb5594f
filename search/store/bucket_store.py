"""A sweep's folder in a bucket. Its `folder` is the mirror, which holds only what this machine has needed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from search.store.files import Store
from search.store.lease import Lease, has_live_lease
from trainable.formats import buckets

_leases: dict[Path, Lease] = {}  # that this process holds, by folder


def store_at(folder: Path) -> Store:
    """The store for a sweep's folder, which may be the mirror of one in a bucket."""
    return BucketStore(folder) if buckets.address_of(folder) else Store(folder)


class BucketStore(Store):
    """A `Store` whose files are fetched when they are read, and uploaded when they are written."""

    def file(self, name: str) -> Path:
        return buckets.fetch(self.path(name))

    def exists(self, name: str) -> bool:
        return buckets.exists(self.path(name))

    def has_whole_tensors(self, name: str) -> bool:
        return self.exists(name)  # an object appears whole, and this one may be tens of GB

    def find(self, pattern: str) -> list[str]:
        # fsspec's glob would list all that lies under the first wildcard, and wouldn't wait for a bucket that is away.
        first, _, rest = pattern.partition("/")
        if rest and re.search(r"[*?\[]", first):  # or the listing would take in the cache
            return [f"{top}/{name}" for top in self.find(first) for name in BucketStore(self.path(top)).find(rest)]
        folder, parts = (f"{first}/", rest.split("/")) if rest else ("", [first])
        names = buckets.listing(self.path(folder), recursive=len(parts) > 1)  # one request, however many trials
        return sorted(folder + name for name in names if _matches(name.split("/"), parts))

    def read(self, name: str) -> bytes:
        return buckets.read(self.path(name))

    def publish(self, name: str) -> None:
        self._insist_on_the_lease()
        for path in filter(Path.is_file, [self.path(name), *self.path(name).rglob("*")]):
            buckets.send(path)

    def move(self, name: str, new_name: str) -> None:
        self.file(name)
        super().move(name, new_name)
        self.publish(new_name)
        self.remove(name)

    def remove(self, name: str) -> None:
        self._insist_on_the_lease()
        buckets.delete(self.path(name))
        super().remove(name)

    @contextmanager
    def lease(self) -> Iterator[None]:
        with Lease(self.folder) as _leases[self.folder]:
            try:
                yield
            finally:
                del _leases[self.folder]

    def has_driver(self) -> bool:
        return has_live_lease(self.folder)

    def _insist_on_the_lease(self) -> None:
        if lease := _leases.get(self.folder):
            lease.insist()


def _matches(parts: list[str], patterns: list[str]) -> bool:
    return len(parts) == len(patterns) and all(map(fnmatchcase, parts, patterns))
