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
    return BucketStore(folder) if buckets.address_of(folder) else Store(folder)


class BucketStore(Store):
    def file(self, name: str) -> Path:
        return buckets.fetch(self.path(name))

    def exists(self, name: str) -> bool:
        return buckets.exists(self.path(name))

    def has_whole_tensors(self, name: str) -> bool:
        return self.exists(name)  # an object appears whole, and this one may be tens of GB

    def find(self, pattern: str) -> list[str]:
        parts = pattern.split("/")
        depth = next((at for at, part in enumerate(parts) if re.search(r"[*?\[]", part)), len(parts) - 1)
        if depth == 0 and len(parts) > 1:  # rather than list everything
            inside = "/".join(parts[1:])
            return [f"{top}/{each}" for top in self.find(parts[0]) for each in BucketStore(self.path(top)).find(inside)]
        start, rest = parts[:depth], parts[depth:]
        names = (name.split("/") for name in buckets.listing(self.folder.joinpath(*start), recursive=len(rest) > 1))
        return sorted(
            "/".join(start + each) for each in names if len(each) == len(rest) and all(map(fnmatchcase, each, rest))
        )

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
