"""Where checkpoints come from. Past the runner, the code sees only their weights and their judgements."""

from dataclasses import dataclass
from typing import Literal

SourceName = Literal["worker", "command", "files", "run"]


@dataclass(frozen=True)
class CheckpointSource:
    """The facts of one source."""

    name: SourceName
    trains: bool  # whether each trial is a recipe that is trained; if not, it is one file
    brings_samples: bool  # whether another trainer draws each checkpoint's pictures
    noun: str  # for results that come from it
    verb: str  # for making those


WORKER = CheckpointSource("worker", trains=True, brings_samples=False, noun="a sweep", verb="train")
COMMAND = CheckpointSource(
    "command", trains=True, brings_samples=True, noun="a sweep of trainer.command", verb="sweep that command"
)
FILES = CheckpointSource("files", trains=False, brings_samples=False, noun="a ranking of files", verb="rank files")
RUN = CheckpointSource("run", trains=False, brings_samples=True, noun="a watched run", verb="watch a run")

SOURCES = {source.name: source for source in (WORKER, COMMAND, FILES, RUN)}
