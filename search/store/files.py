"""A sweep's folder. The driver and every reader reach its files through a `Store`, by their names within it."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from trainable.formats.files import is_whole_tensor_file, replacing, write_text
from trainable.windows import rename_over

MANIFEST = "sweep.json"
TRIALS = "trials"
BASE = "base"  # the base model's samples
BEST = "best"
BEST_RECIPE = f"{BEST}/recipe.yaml"
BEST_SOURCE = f"{BEST}/source.txt"  # in the recipe's place, where files were ranked
VOTES = "votes.json"
TABLE = "trials.csv"
REPORT = "report.html"
COMPARISON = "compare.html"
RUN_IDS = "mlflow-runs.json"
TUNE = "tune"
INPUTS = "inputs"  # copies of what a Ray job uploaded
PREVIOUS = "previous"  # the last verdict's best/ and report, while a run works toward a new one
HELD = "held"  # copies of the weights that a person chose, or that must defend their win
LEFT_OUT = "left-out"  # copies of the files that a ranking can't use
DAMAGED = "damaged"  # trials whose records couldn't be read
# Within a trial's folder, where another trainer trains it:
TRAINERS_OUTPUT = "output"
TRAINERS_LOG = "trainer.log"
TRAINERS_SAMPLES = "trainer-samples"  # a folder for each checkpoint, by its images

_LOCK = ".lock"


def trial_folder(trial: int) -> str:
    """A trial's folder, within its sweep's."""
    return f"{TRIALS}/{trial:04}"


@dataclass(frozen=True)
class Store:
    """A sweep's folder on a disk. `BucketStore` is the same in a bucket."""

    folder: Path

    def path(self, name: str) -> Path:
        """Where a file belongs, for a worker's job or a message. In a bucket, it may not be here yet."""
        return self.folder / name

    def file(self, name: str) -> Path:
        """A file on this machine, for a library to read."""
        return self.path(name)

    def exists(self, name: str) -> bool:
        """Whether there is a file or a folder of this name."""
        return self.path(name).exists()

    def has_whole_tensors(self, name: str) -> bool:
        """Whether this safetensors file is there, and wasn't cut short."""
        return is_whole_tensor_file(self.path(name))

    def find(self, pattern: str) -> list[str]:
        """The names that match a glob pattern, in order."""
        return sorted(path.relative_to(self.folder).as_posix() for path in self.folder.glob(pattern))

    def read(self, name: str) -> bytes:
        """A file's content."""
        return self.path(name).read_bytes()

    def write(self, name: str, text: str, durable: bool = True) -> None:
        """Writes a text, whole or not at all."""
        write_text(self.path(name), text, durable)
        self.publish(name)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A scratch file that takes this name once the block ends without an error."""
        with replacing(self.path(name)) as scratch:
            yield scratch
        self.publish(name)

    def publish(self, name: str) -> None:
        """Makes known what was written at `path(name)`. On a disk, it is so already."""

    def copy_in(self, source: Path, name: str) -> None:
        """Copies a file or a folder of this machine's into the store."""
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, self.path(name), dirs_exist_ok=True)
        else:
            shutil.copy(source, self.path(name))
        self.publish(name)

    def write_a_copy(self, source: Path, name: str) -> None:
        """Copies a file of this machine's into the store, whole or not at all."""
        with self.writing(name) as scratch:
            shutil.copyfile(source, scratch)

    def move(self, name: str, new_name: str) -> None:
        """Renames a file or a folder."""
        self.path(new_name).parent.mkdir(parents=True, exist_ok=True)
        rename_over(self.path(name), self.path(new_name))

    def remove(self, name: str) -> None:
        """Deletes a file or a folder, if it is there."""
        if self.path(name).is_dir():
            shutil.rmtree(self.path(name))
        else:
            self.path(name).unlink(missing_ok=True)

    def remove_if_empty(self, name: str) -> None:
        """Deletes a folder, unless it holds anything."""
        if not self.find(f"{name}/*"):
            self.remove(name)

    def driver_lock(self) -> FileLock:
        """The lock that the sweep's one driver holds. The system releases it when its holder dies."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path(_LOCK))

    def lease(self) -> AbstractContextManager[object]:
        """Keeps out drivers on machines that `driver_lock` doesn't reach. Take it second."""
        return nullcontext()

    def has_driver(self) -> bool:
        """Whether the sweep is being run just now."""
        if not self.path(_LOCK).exists():  # which asking for the lock would create
            return False
        try:
            with self.driver_lock().acquire(timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a read-only copy
            return False
