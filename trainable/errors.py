"""The two kinds of failure that users see as a message instead of a traceback."""

import re
from typing import NamedTuple


class Problem(NamedTuple):
    """One mistake in a user's input."""

    message: str
    key: str = ""  # the sweep-file key at fault, such as "data.path"; its line is looked up later


class InputError(Exception):
    """Something the user wrote or pointed at is wrong. It carries every problem found, not just the first."""

    def __init__(self, *problems: Problem | str) -> None:
        super().__init__(*problems)
        self.problems = [Problem(problem) if isinstance(problem, str) else problem for problem in problems]

    @classmethod
    def at(cls, key: str, message: str) -> "InputError":
        return cls(Problem(message, key))

    def __str__(self) -> str:
        return "\n".join(f"{key}: {message}" if key else message for message, key in self.problems)


class SweepError(Exception):
    """The input was sound, but the work can't go on."""


def redact(text: str) -> str:
    """Hides the credentials that other libraries' messages quote: in URLs, and Hub tokens."""
    text = re.sub(r"(?<=://)[^/\s]+@", "***@", text)
    text = re.sub(r"(?i)([?&;][\w-]*(?:token|password|signature|secret|key)=)[^&\s'\"]+", r"\1***", text)
    return re.sub(r"\bhf_[A-Za-z0-9]{20,}", "hf_***", text)
