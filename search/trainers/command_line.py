"""A training script's flags, from a shell file. The file is read as text: nothing in it is ever run.

A token is a piece of the file as it is typed. A word is what the shell makes of one, without quotes or variables.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from search.trainers.windows_scripts import WINDOWS_SUFFIXES, as_sh
from trainable.errors import InputError

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*+\""""
_WORD = rf"""(?:{_QUOTED}|\$\([^()]*\)|\\.|[^\s'"\\;&|<>])++"""
# A comment, a separator, a word, or a quote that is never closed.
_TOKEN = re.compile(rf"""#.*|[\n;&|<]|2?>|{_WORD}|['"]""")
_SEPARATORS = ("\n", ";", "&", "|", "<", ">", "2>")
_UNCLOSED_QUOTES = ("'", '"')
_COMMENT_LINE = re.compile(r"^[ \t]*#.*\n", re.MULTILINE)
# It takes cmd's and PowerShell's too, since their commands get pasted into .txt files.
_CONTINUATION = re.compile(r"(?:\\|(?<= )[\^`])[ \t]*\n")

_QUOTED_OR_BARE_PIECE = re.compile(rf"""{_QUOTED}|(?:\\.|[^'"\\])++""")
_ESCAPE_OR_VARIABLE = re.compile(
    r"""\\(?P<escaped>[\\$"`' ])|\$(?P<name>\w+)|\$\{(?P<braced_name>\w+)(?::?[-=](?P<default>[^{}]*))?\}"""
)
_ARRAY = re.compile(rf"""\b(\w+)=\(((?:{_QUOTED}|[^()'"])*+)\)?""")
_LONE_VARIABLE = re.compile(r'"?\$\{?(\w+)(?:\[[@*]\])?\}?"?')
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_BEFORE_AN_ASSIGNMENT: tuple[list[str], ...] = ([], ["export"], ["set"])

_SCRIPT = re.compile(r"(?<![^/\\ ])(?=\w*?train)(\w++)\.py\b", re.IGNORECASE)
_FLAG = re.compile(r"--(\w[\w-]*)(?:=(.*))?", re.DOTALL)
_LAUNCHER_FLAGS = ("num_processes", "mixed_precision", "multi_gpu")
# Web pages and word processors turn two hyphens into a dash, and straight quotes into curly ones.
_LONG_DASHES = "\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}"
_FLAG_WITH_OTHER_DASHES = re.compile(rf"(?!--)[-{_LONG_DASHES}]+([A-Za-z][\w-]{{1,40}})(?:=.*)?")
_OPENS_A_CURLY_QUOTE = re.compile("(?:--[\\w-]+=)?[\u2018-\u201e]")

_MAX_WORD_CHARACTERS = 2**17
_MAX_WORDS = 2**17  # in one command
_MAX_EXPANDED_CHARACTERS = 2**21  # in all of a file's words


class ScriptCall(NamedTuple):
    """A command that runs a training script."""

    script: str  # its name, without a folder or .py
    flags: dict[str, Any]


def read_command(text: str, origin: str) -> ScriptCall:
    """Finds a file's one training command. A variable that the file doesn't set stays as it is written."""
    if origin.lower().endswith(WINDOWS_SUFFIXES):
        text = as_sh(text)
    calls = [call for call in _script_calls(text, origin) if call.flags]
    if len(calls) != 1:
        count = f"{len(calls)} commands that run" if calls else "no command that runs"
        raise InputError(f"{origin}: holds {count} a training script, like train_dreambooth_lora.py. It needs one.")
    return calls[0]


def flags_in(text: str, origin: str) -> dict[str, Any]:
    """Parses a text that holds only flags, such as kohya_ss's additional parameters."""
    words = _Shell("", origin).split(text)
    _refuse_other_dashes(words, origin)
    return _flags(words)


def _script_calls(text: str, origin: str) -> Iterator[ScriptCall]:
    shell = _Shell(text, origin)
    follows_a_call = False
    for tokens in _statements(text):
        if follows_a_call:
            _refuse_stranded_flags(tokens, origin)
        words = shell.words_of(tokens)
        follows_a_call = False
        for at, word in enumerate(words):
            script = _SCRIPT.search(word)
            if script and word.lower().endswith(".py"):
                arguments = words[at + 1 :]
                # Without a long flag, it is a line that only downloads or mentions the script.
                if any(argument.startswith(("--", *_LONG_DASHES)) for argument in arguments):
                    _refuse_bad_quotes(tokens, origin)
                    _refuse_other_dashes(arguments, origin)
                launcher_flags = {name: value for name, value in _flags(words[:at]).items() if name in _LAUNCHER_FLAGS}
                yield ScriptCall(script[1].lower(), launcher_flags | _flags(arguments))
                follows_a_call = True
                break
            if script and words[at - 1] in ("-c", "-lc"):  # a shell inside a container
                yield from _script_calls(word, origin)


def _refuse_stranded_flags(tokens: list[str], origin: str) -> None:
    flag = _FLAG.fullmatch(tokens[0])
    if flag:
        raise InputError(
            f"{origin}: the command ends before --{flag[1][:40]}. End the line above it with \\ (^ in a .bat file, "
            "` in PowerShell), with no comment or empty line after that."
        )


def _refuse_bad_quotes(tokens: list[str], origin: str) -> None:
    for token in tokens:
        if token in _UNCLOSED_QUOTES:
            raise InputError(f"{origin}: the command has a {token} that is never closed.")
        if _OPENS_A_CURLY_QUOTE.match(token):
            raise InputError(f'{origin}: the command has curly quotes. Replace them with straight ones (").')


def _refuse_other_dashes(words: list[str], origin: str) -> None:
    for word in words:
        flag = _FLAG_WITH_OTHER_DASHES.fullmatch(word)
        if flag:
            raise InputError(f"{origin}: {flag[1]} should start with two plain hyphens: --{flag[1]}")


def _flags(words: list[str]) -> dict[str, Any]:
    """Returns each flag's value. That is True for a bare flag, and a list for one with several values."""
    values_by_name: dict[str, list[str]] = {}
    values: list[str] = []  # of the latest flag
    for word in words:
        flag = _FLAG.fullmatch(word)
        if flag:
            name, attached_value = flag.groups()
            values = [] if attached_value is None else [attached_value]
            values_by_name[name.replace("-", "_").lower()] = values
        else:
            values.append(word)

    flags: dict[str, Any] = {}
    for name, values in values_by_name.items():
        if not values:
            flags[name] = True
        else:
            flags[name] = values[0] if len(values) == 1 else values
    return flags


def _statements(text: str) -> Iterator[list[str]]:
    """Yields the tokens of each statement that has any."""
    text = _COMMENT_LINE.sub("", text)  # first, since people comment out a flag in the middle of a command
    text = _CONTINUATION.sub(" ", text)
    tokens: list[str] = []
    for token in [*_TOKEN.findall(text), "\n"]:
        if token in _SEPARATORS:
            if tokens:
                yield tokens
            tokens = []
        elif not token.startswith("#"):
            tokens.append(token)


class _Shell:
    """Turns a file's tokens into words, and keeps the variables that its statements set."""

    def __init__(self, text: str, origin: str) -> None:
        self.origin = origin
        self.variables: dict[str, str] = {}
        self.arrays: dict[str, str] = dict(_ARRAY.findall(text))  # the text between each one's brackets
        self.appended_to = set(re.findall(r"\b(\w+)\+=", text))
        self.expanded_characters = 0

    def words_of(self, tokens: list[str]) -> list[str]:
        """Returns the words of a statement. An assignment sets its variable, and is no word."""
        words: list[str] = []
        runs_a_script = False
        for token in tokens:
            if token in _UNCLOSED_QUOTES:
                continue
            word = self._expand(token)
            lone_variable = _LONE_VARIABLE.fullmatch(token)
            name = lone_variable[1] if lone_variable else ""
            self._count_characters(len(word) + len(self.arrays.get(name, "")))

            if _SCRIPT.search(word):
                runs_a_script = True
            if runs_a_script and name in self.appended_to:
                raise InputError(
                    f"{self.origin}: adds to {name} as it runs. Write those flags into the command itself."
                )

            assignment = _ASSIGNMENT.fullmatch(word)
            if assignment and words in _BEFORE_AN_ASSIGNMENT:
                self.variables[assignment[1]] = assignment[2]
            elif name in self.arrays:
                words += self.split(self.arrays[name])
            elif name and word.lstrip().startswith("--"):  # a variable that holds several flags
                words += self.split(word)
            else:
                words.append(word)
            if len(words) > _MAX_WORDS:
                raise InputError(f"{self.origin}: has a command of over {_MAX_WORDS:,} words, which is the limit.")
        return words

    def split(self, text: str) -> list[str]:
        """Returns all the words of a text, without taking any for an assignment."""
        words = []
        for tokens in _statements(text):
            words += [self._expand(token) for token in tokens if token not in _UNCLOSED_QUOTES]
        return words

    def _count_characters(self, count: int) -> None:
        self.expanded_characters += count
        if self.expanded_characters > _MAX_EXPANDED_CHARACTERS:
            raise InputError(
                f"{self.origin}: its variables come to over {_MAX_EXPANDED_CHARACTERS:,} characters, "
                "which is the limit."
            )

    def _expand(self, token: str) -> str:
        characters = 0

        def replacement(found: re.Match[str]) -> str:
            nonlocal characters
            if found["escaped"]:
                text = found["escaped"]
            else:
                if_unset = found[0] if found["default"] is None else found["default"]
                text = self.variables.get(found["name"] or found["braced_name"], if_unset)
            characters += len(text)
            if characters > _MAX_WORD_CHARACTERS:
                raise InputError(
                    f"{self.origin}: has a variable of over {_MAX_WORD_CHARACTERS:,} characters, which is the limit."
                )
            return text

        if token.startswith("\\-"):  # a continuation that lost its line break
            token = token[1:]
        pieces = []
        for piece in _QUOTED_OR_BARE_PIECE.findall(token):
            if piece.startswith("'"):
                pieces.append(piece[1:-1])
            elif piece.startswith('"'):
                pieces.append(_ESCAPE_OR_VARIABLE.sub(replacement, piece[1:-1]))
            else:
                pieces.append(_ESCAPE_OR_VARIABLE.sub(replacement, piece))
        return "".join(pieces)
