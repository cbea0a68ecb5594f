"""Why another trainer ended early, from the end of what it printed."""

import re
from pathlib import Path

from trainable.errors import redact
from trainable.messages import Failure

_LAST_BYTES = 2**16
_LAST_LINES = 100
_LONGEST_CAUSE = 500
_AN_ERROR = re.compile(r"\b\w*(error|exception)\b:", re.IGNORECASE)
_LAUNCHERS_ERROR = re.compile(r"CalledProcessError|ChildFailedError")  # which only say that the script failed
_OUT_OF_MEMORY = re.compile(r"OutOfMemoryError|CUDA out of memory")


def last_lines(log: Path) -> list[str]:
    """Returns the end of what a trainer has printed, without any credentials."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LAST_BYTES))
        text = redact(file.read().decode(errors="replace"))
    return [line.rstrip() for line in text.splitlines() if line.strip()][-_LAST_LINES:]


def shows_a_crash(log: Path) -> bool:
    """Whether a trainer's output ends in an error, though a script around the trainer may have exited with 0."""
    return any(line.startswith("Traceback") for line in last_lines(log))


def failure_of(exit_status: int, log: Path) -> Failure:
    """Returns the failure of a trainer that ended with this status before its last checkpoint."""
    lines = last_lines(log)
    errors = [line for line in lines if _AN_ERROR.search(line) and not _LAUNCHERS_ERROR.search(line)]
    suspects = errors or lines
    cause = suspects[-1].strip()[:_LONGEST_CAUSE] if suspects else "it printed nothing"
    how = f"was ended by signal {-exit_status}" if exit_status < 0 else f"exited early, with status {exit_status}"
    return Failure(
        status="out_of_memory" if _OUT_OF_MEMORY.search(cause) else "failed",
        reason=f"Its trainer {how}: {cause}",
        traceback="".join(f"{line}\n" for line in lines),
    )
