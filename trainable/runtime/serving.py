"""What a runner asks of a worker, whether that trains by itself or has another trainer do it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Protocol

from trainable.messages import Job, Loaded, Reply

Heartbeat = Callable[[Mapping[Path, int]], None]  # is called whenever work moves on, with each trial's images


class JobServer(ABC):
    """Serves job after job. A job and its reply are known by their folder."""

    @property
    @abstractmethod
    def loaded(self) -> Loaded:
        """What it tells the driver once it is ready."""

    @property
    @abstractmethod
    def is_busy(self) -> bool:
        """Whether any job waits for `work`."""

    @abstractmethod
    def start(self, job: Job, beside: Collection[Path] = ()) -> dict[Path, Reply]:
        """Starts a job, and closes any other trial but those `beside` it. Returns its reply if that needs no `work`."""

    @abstractmethod
    def work(self) -> dict[Path, Reply]:
        """Takes its trials a little further. Returns the replies of those that reach a checkpoint."""

    @abstractmethod
    def close_trials(self, folders: Collection[Path] | None = None) -> None:
        """Frees all that these trials hold, or all trials."""

    def handle(self, job: Job) -> Reply:
        """Does one job to its end, for a caller that has one at a time."""
        replies = self.start(job)
        while not replies:
            replies = self.work()
        return replies[job.folder]


class WorkerMaker(Protocol):
    """What a worker is made from."""

    @property
    def trains_here(self) -> bool:
        """Whether the worker's own process trains."""

    def make(self, use_gpu: bool, heartbeat: Heartbeat) -> JobServer:
        """Loads the worker."""
