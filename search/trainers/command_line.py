"""A training script's flags, from a shell file. It is read as text: nothing in it is ever run."""

import re
from collections.abc import Iterator
from typing import Any

from trainable.errors import InputError

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*+\""""
_TOKEN = re.compile(rf"""#.*|[\n;&|<]|2?>|(?:{_QUOTED}|\$\([^()]*\)|\\.|[^\s'"\\;&|<>])++""")
_PIECE = re.compile(rf"""{_QUOTED}|(?:\\.|[^'"\\])++""")
_SPECIAL = re.compile(r"""\\([\\$"`' ])|\$(\w+)|\$\{(\w+)(?::?[-=]([^{}]*))?\}""")
_ARRAY = re.compile(rf"""\b(\w+)=\(((?:{_QUOTED}|[^()'"])*+)\)?""")
_LONE_VARIABLE = re.compile(r'"?\$\{?(\w+)(?:\[[@*]\])?\}?"?')
_SCRIPT = re.compile(r"(?<![^/\\ ])(?=\w*?train)(\w++)\.py\b")
_LONGEST_WORD = 2**17
_MAX_EXPANDED = 2**21  # characters in all of a file's words
WINDOWS_SUFFIXES = (".bat", ".cmd", ".ps1")
_OF_THE_LAUNCHER = ("num_processes", "mixed_precision", "multi_gpu")


def read_command(text: str, origin: str) -> tuple[str, dict[str, Any]]:
    """The script's name and its flags. A variable that the file doesn't set stays as it is written."""
    is_for_windows = origin.lower().endswith(WINDOWS_SUFFIXES)
    found = [each for each in _commands(_as_sh(text) if is_for_windows else text, origin) if each[1]]
    if len(found) != 1:
        count = f"{len(found)} commands that run" if found else "no command that runs"
        raise InputError(f"{origin}: holds {count} a training script, like train_dreambooth_lora.py. It needs one.")
    return found[0]


def _as_sh(text: str) -> str:
    text = re.sub(r"(?<=\s)[\^`](?=-)", "", text.replace("\\", "/"))  # an escape that a flag doesn't need
    return re.sub(r"(?m)^[ \t]*\$(\w+)[ \t]*=[ \t]*", r"\1=", re.sub(r"%(\w+)%", r"${\1}", text))


def _commands(text: str, origin: str) -> Iterator[tuple[str, dict[str, Any]]]:
    variables: dict[str, str] = {}
    arrays, appended_to = dict(_ARRAY.findall(text)), set(re.findall(r"\b(\w+)\+=", text))
    expanded = 0
    for tokens in _statements(text):
        words: list[str] = []
        runs_a_script = False
        for token in tokens:
            word, name = _expanded(token, variables, origin), (lone := _LONE_VARIABLE.fullmatch(token)) and lone[1]
            if (expanded := expanded + len(word) + len(arrays.get(name or "", ""))) > _MAX_EXPANDED:
                raise InputError(
                    f"{origin}: its variables come to over {_MAX_EXPANDED:,} characters, which is the limit."
                )
            runs_a_script |= bool(_SCRIPT.search(word))
            if name in appended_to and runs_a_script:
                raise InputError(f"{origin}: adds to {name} as it runs. Write those flags into the command itself.")
            if (assignment := re.fullmatch(r"(\w+)=(.*)", word, re.DOTALL)) and words in ([], ["export"], ["set"]):
                variables[assignment[1]] = assignment[2]
            elif name and (name in arrays or word.lstrip().startswith("--")):
                words += _words(arrays.get(name, word), variables, origin)
            else:
                words.append(word)
            if len(words) > _LONGEST_WORD:
                raise InputError(f"{origin}: has a command of over {_LONGEST_WORD:,} words, which is the limit.")
        for at, word in enumerate(words):
            if (script := _SCRIPT.search(word)) and word.endswith(".py"):
                launcher = {key: value for key, value in flags(words[:at]).items() if key in _OF_THE_LAUNCHER}
                yield script[1], launcher | flags(words[at + 1 :])
                break
            if script and words[at - 1] in ("-c", "-lc"):  # a shell inside a container
                yield from _commands(word, origin)


def _words(text: str, variables: dict[str, str], origin: str) -> list[str]:
    return [_expanded(token, variables, origin) for tokens in _statements(text) for token in tokens]


def flags_in(text: str, origin: str) -> dict[str, Any]:
    return flags(_words(text, {}, origin))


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

    pieces = _PIECE.findall(token.removeprefix("\\") if token.startswith("\\-") else token)
    return "".join(
        each[1:-1] if each[0] == "'" else _SPECIAL.sub(value, each[1:-1] if each[0] == '"' else each) for each in pieces
    )
