"""`trainer.command` as a list of words. It is split before it is filled in, so a value stays one argument."""

import os
import re
import shlex
from collections.abc import Mapping

from trainable.config import Recipe
from trainable.errors import redact
from trainable.phrases import listed

OWN_PLACEHOLDERS = ("output", "config", "steps", "save_every", "prompts")  # beside the keys of `train`

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_CONTINUED_LINE = re.compile(r"\\(\n|\s+(?=-))")  # YAML may have folded its line break into a space
_SHELL_VARIABLE = re.compile(r"\$\{?[A-Za-z_]\w*\}?")
_SHELL_OPERATOR = re.compile(r"&&|\|\|?|;|&|<|\d?>.*")
_SECRET = re.compile(r"\b[A-Z_]*(_TOKEN|_KEY|SECRET|PASSWORD)=|--(huggingface_token|hub_token|wandb_api_key)\b")


def split_command(command: str) -> list[str]:
    """Splits a command as a shell would, but a backslash is an ordinary character unless it ends a line."""
    lexer = shlex.shlex(_CONTINUED_LINE.sub(" ", command), posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = ""
    return list(lexer)


def placeholders_in(command: str) -> set[str]:
    """The names that stand in braces."""
    return set(_PLACEHOLDER.findall(command))


def check_command(command: str) -> str:
    """Returns a command that can be run with no shell, and raises ValueError for any other."""
    try:
        words = split_command(command)
    except ValueError:
        raise ValueError("has a quote that is never closed") from None
    if not words:
        raise ValueError("is empty")
    if _SECRET.search(command) or redact(command) != command:
        remedy = "Export it as a variable before you run diffsweep, and the trainer inherits it"
        raise ValueError(f"holds a token or a key, which would be stored with the results. {remedy}")
    _refuse_what_needs_a_shell(command, words)
    unknown = placeholders_in(command) - {*OWN_PLACEHOLDERS, *Recipe.model_fields}
    if unknown:
        known = listed(f"{{{name}}}" for name in OWN_PLACEHOLDERS)
        remedy = f"It can have {known}, and any key of train, such as {{learning_rate}}"
        raise ValueError(f"has {{{min(unknown)}}}. {remedy}")
    return command


def _refuse_what_needs_a_shell(command: str, words: list[str]) -> None:
    for word in words:
        if _SHELL_OPERATOR.fullmatch(word):
            remedy = "Put it in a script, and name that. For cd, set trainer.folder"
            raise ValueError(f"has {word}, and no shell runs it. {remedy}")
    if re.match(r"\w+=", words[0]):
        raise ValueError(f"starts by setting a variable, and no shell runs it. Put `env` before {words[0]}")
    variable = _SHELL_VARIABLE.search(command)
    if variable:
        raise ValueError(f"has {variable[0]}, and no shell fills that in. Write its value there")


def filled_in(command: str, values: Mapping[str, object]) -> list[str]:
    """The words to run, with these values in the place of their names."""
    words = map(os.path.expanduser, split_command(command))
    return [_PLACEHOLDER.sub(lambda found: _as_text(values[found[1]]), word) for word in words]


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(value)
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if isinstance(value, bool) else str(value)
