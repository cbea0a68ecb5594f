"""One driver a sweep, in a bucket, which has no locks.

A driver writes a file of its own and then lists the others, so of two that start together at least one sees the other.
It rewrites the file as it runs. One that has gone stale, by the bucket's own clock, is a dead driver's.
"""

import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from trainable.errors import InputError, SweepError
from trainable.formats import buckets
from trainable.formats.files import digest, write_text

RENEWAL_SECONDS, LEASE_SECONDS = 5.0, 30.0

_DRIVERS = ".drivers"


def has_live_lease(folder: Path) -> bool:
    """Whether any driver has renewed its lease on this folder lately."""
    return any(time.time() - written < 2 * LEASE_SECONDS for written in _leases_in(folder).values())


class Lease:
    """One driver's claim on a sweep in a bucket, which a thread renews for as long as the block lasts."""

    def __init__(self, folder: Path) -> None:
        # The mirror's own lock is held, so a lease of this name is that of a driver that died here.
        self.folder, self.path = folder, folder / _DRIVERS / digest(socket.gethostname(), str(folder))
        self.renewed, self.is_lost = 0.0, False
        self.ended, self.lock = threading.Event(), threading.Lock()

    def __enter__(self) -> Self:
        write_text(self.path, socket.gethostname())
        try:
            self._outwait_the_others()
        except BaseException:
            self.__exit__()
            raise
        threading.Thread(target=self._keep, daemon=True).start()
        return self

    def __exit__(self, *_: Any) -> None:
        self.ended.set()
        with suppress(OSError), self.lock:
            buckets.delete(self.path)

    def insist(self) -> None:
        """Raises if another driver has taken over, as it may after an outage. Call it before a write."""
        if time.time() - self.renewed > LEASE_SECONDS / 2:
            self._renew()
        if self.is_lost:
            raise SweepError(f"Another run took {self.folder} over while this one couldn't reach it.")

    def _outwait_the_others(self) -> None:
        first_seen: dict[str, float] = {}
        while True:
            self._write()
            others = _leases_in(self.folder)
            now = others.pop(self.path.name)
            if any(first_seen.setdefault(name, written) < written for name, written in others.items()):
                remedy = "Watch it with `diffsweep status`, or stop it first."
                raise InputError(f"{self.folder} is being run from another machine. {remedy}")
            if all(now - written > LEASE_SECONDS for written in others.values()):
                break
            time.sleep(RENEWAL_SECONDS)
        for name in others:
            buckets.delete(self.path.with_name(name))

    def _keep(self) -> None:
        while not self.ended.wait(RENEWAL_SECONDS):
            with suppress(OSError):
                self._renew()

    def _renew(self) -> None:
        with self.lock:
            self.is_lost = self.is_lost or not buckets.exists(self.path)
            if not self.is_lost and not self.ended.is_set():
                before = self.renewed
                self._write()
                if time.time() - before > LEASE_SECONDS:  # a late write may have put back a lease that was taken away
                    self.is_lost = bool(_leases_in(self.folder).keys() - {self.path.name})

    def _write(self) -> None:
        started = time.time()
        buckets.send(self.path)
        self.renewed = started


def _leases_in(folder: Path) -> dict[str, float]:
    return {name: info.mtime_ns / 1e9 for name, info in buckets.listing(folder / _DRIVERS).items() if info.is_file}
