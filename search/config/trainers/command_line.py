"""A training script's flags, from a shell file. It is read as text: nothing in it is ever run."""

import re
from collections.abc import Iterator
from typing import Any

from trainable.errors import InputError

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*+\""""
_TOKEN = re.compile(rf"""#.*|[\n;&|<]|2?>|(?:{_QUOTED}|\$\([^()]*\)|\\.|[^\s'"\\;&|<>])++""")
_PIECE = re.compile(rf"""{_QUOTED}|(?:\\.|[^'"\\])++""")
_SPECIAL = re.compile(r"""\\([\\$"`' ])|\$(\w+)|\$\{(\w+)(?::?[-=]([^}]*))?\}""")
_LONGEST_WORD = 2**17
_OF_THE_LAUNCHER = ("num_processes", "mixed_precision")


def read_command(text: str, origin: str) -> tuple[str, dict[str, Any]]:
    """The script's name and its flags. A variable that the file doesn't set stays as it is written."""
    variables: dict[str, str] = {}
    found = []
    for tokens in _statements(text):
        words: list[str] = []
        for token in tokens:
            word = _expanded(token, variables, origin)
            if (assignment := re.fullmatch(r"(\w+)=(.*)", word, re.DOTALL)) and words in ([], ["export"], ["set"]):
                variables[assignment[1]] = assignment[2]
            else:
                words.append(word)
        for at, word in enumerate(words):
            if script := re.search(r"(?<![^/\\])(\w*train\w*)\.py$", word):
                launcher = {key: value for key, value in flags(words[:at]).items() if key in _OF_THE_LAUNCHER}
                found.append((script[1], launcher | flags(words[at + 1 :])))
    found = [each for each in found if each[1]]
    if len(found) != 1:
        count = f"{len(found)} commands that run" if found else "no command that runs"
        raise InputError(f"{origin}: holds {count} a training script, like train_dreambooth_lora.py. It needs one.")
    return found[0]


def flags_in(text: str, origin: str) -> dict[str, Any]:
    return flags([_expanded(token, {}, origin) for tokens in _statements(text) for token in tokens])


def flags(words: list[str]) -> dict[str, Any]:
    """A bare one is true, and one with several values a list."""
    found: dict[str, list[str]] = {}
    values: list[str] = []
    for word in words:
        if flag := re.fullmatch(r"--(\w[\w-]*)(?:=(.*))?", word, re.DOTALL):
            values = found[flag[1].replace("-", "_").lower()] = [] if flag[2] is None else [flag[2]]
        else:
            values.append(word)
    return {name: each[0] if len(each) == 1 else each or True for name, each in found.items()}


def _statements(text: str) -> Iterator[list[str]]:
    tokens: list[str] = []
    joined = re.sub(
        r"(?:\\|(?<= )[\^`])[ \t]*\n", " ", re.sub(r"(?m)^[ \t]*#.*\n", "", text)
    )  # as sh, cmd or PowerShell
    for token in [*_TOKEN.findall(joined), "\n"]:
        if token in ("\n", ";", "&", "|", "<", ">", "2>"):
            yield tokens
            tokens = []
        elif not token.startswith("#"):
            tokens.append(token)


def _expanded(token: str, variables: dict[str, str], origin: str) -> str:
    size = 0

    def value(found: re.Match[str]) -> str:
        nonlocal size
        text = found[1] or variables.get(found[2] or found[3], found[0] if found[4] is None else found[4])
        if (size := size + len(text)) > _LONGEST_WORD:
            raise InputError(f"{origin}: has a variable of over {_LONGEST_WORD:,} characters, which is the limit.")
        return text

    pieces = _PIECE.findall(token)
    return "".join(
        each[1:-1] if each[0] == "'" else _SPECIAL.sub(value, each[1:-1] if each[0] == '"' else each) for each in pieces
    )
