"""Running a trainer so that none of its processes outlives the one that started it, however that ends.

A tree's processes are known by a variable that they inherit, since a launcher's children may leave its group. Run as a
script, this file is the watchdog that ends them once its standard input closes, so it imports nothing of diffsweep's.
"""

import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

_MARK = "DIFFSWEEP_PROCESS_TREE"
_GRACE_SECONDS = 3


class ProcessTree:
    """A command's process, and all that it starts. `scratch` is a folder that is deleted when they end."""

    def __init__(
        self, words: list[str], folder: str | None, environment: Mapping[str, str], log: Path, scratch: Path
    ) -> None:
        self.mark, self.scratch = uuid.uuid4().hex, scratch
        arguments = [sys.executable, "-P", __file__, self.mark, str(scratch), "leave"]
        self.watchdog = subprocess.Popen(arguments, stdin=subprocess.PIPE, start_new_session=True)
        self.watchdog.wait()  # only for its first process, which hands the pipe on to a second and exits
        try:
            with log.open("wb") as output:
                self.process = subprocess.Popen(
                    words,
                    cwd=folder,
                    env={**environment, _MARK: self.mark},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,  # so that Ctrl-C is ours to act on, and isn't taken for a crash
                )
        except BaseException:
            self._dismiss_the_watchdog()
            raise

    @property
    def exit_status(self) -> int | None:
        """The exit status of the command's own process, or None while it runs."""
        return self.process.poll()

    def end(self) -> None:
        """Ends every process of the tree, and returns once they are gone."""
        _end(self.mark, self.scratch)
        self.process.kill()  # in case it has changed its environment
        self.process.wait()
        self._dismiss_the_watchdog()

    def _dismiss_the_watchdog(self) -> None:
        assert self.watchdog.stdin
        self.watchdog.stdin.close()


def _end(mark: str, scratch: Path) -> None:
    """Asks a tree's processes to end, then kills them, and looks again, since one may start another as it goes."""
    stop = psutil.Process.terminate
    for _ in range(3):
        processes = _members(mark)
        if not processes:
            break
        for process in processes:
            with suppress(psutil.Error):
                stop(process)
        psutil.wait_procs(processes, _GRACE_SECONDS)
        stop = psutil.Process.kill
    shutil.rmtree(scratch, ignore_errors=True)


def _members(mark: str) -> set[psutil.Process]:
    members = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARK) == mark:
                members |= {process, *process.children(recursive=True)}
    return members


def _keep_watch(mark: str, scratch: str, leaves_its_parent: str = "") -> None:
    if leaves_its_parent:  # Ray kills a dead worker's own children, so the watchdog must be none of them
        quiet = subprocess.DEVNULL
        subprocess.Popen([sys.executable, "-P", __file__, mark, scratch], stdout=quiet, stderr=quiet, cwd=os.sep)
    else:
        sys.stdin.read()
        _end(mark, Path(scratch))


if __name__ == "__main__":
    _keep_watch(*sys.argv[1:])
