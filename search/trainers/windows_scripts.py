"""Rewriting a batch file or a PowerShell script in sh's syntax, as far as finding a command's flags needs."""

import re

WINDOWS_SUFFIXES = (".bat", ".cmd", ".ps1")

_LINE_COMMENT = r"^[ \t]*(?:@?rem\b|::).*\n?"
_BLOCK_COMMENT = r"<#(?s:.*?)(?:#>|\Z)"
WINDOWS_COMMENT = re.compile(f"{_LINE_COMMENT}|{_BLOCK_COMMENT}", re.IGNORECASE | re.MULTILINE)

_CONTINUATION = re.compile(r"(?:\^|(?<!`)`)[ \t]*\n")
_ESCAPE_BEFORE_A_FLAG = re.compile(r"(?<=\s)[\^`](?=-)")
_QUOTED_TEXT_OR_APOSTROPHE = re.compile(r""""[^"\n]*"|(?<!\w)'[^'\n]*'|'""")
# `set NAME=a value` or `set "NAME=a value"`, up to the end of the line or the next command.
_BATCH_ASSIGNMENT = re.compile(
    r'^[ \t]*@?set[ \t]+(?P<quote>"?)(?P<name>\w+)=(?P<value>[^&\n]*)', re.IGNORECASE | re.MULTILINE
)
_POWERSHELL_ASSIGNMENT = re.compile(r"^[ \t]*\$(\w+)[ \t]*=[ \t]*", re.MULTILINE)
_SH_ASSIGNMENT = re.compile(r"^(\w+)=", re.MULTILINE)
_SH_VARIABLE = re.compile(r"(^(?=\w+=)|\$\{?)(\w+)", re.MULTILINE)


def as_sh(text: str) -> str:
    """Returns the script with sh's comments, quotes and variables, and with forward slashes in its paths."""
    text = WINDOWS_COMMENT.sub("", text)
    text = text.replace("\\", "/")
    text = _CONTINUATION.sub(" ", text)
    text = _ESCAPE_BEFORE_A_FLAG.sub("", text)
    text = _QUOTED_TEXT_OR_APOSTROPHE.sub(_with_a_lone_apostrophe_quoted, text)
    text = re.sub(r"%(\w+)%", r"${\1}", text)
    text = re.sub(r"(?i)\$env:", "$", text)
    text = _BATCH_ASSIGNMENT.sub(_as_sh_assignment, text)
    text = _POWERSHELL_ASSIGNMENT.sub(r"\1=", text)
    return _with_one_spelling_of_each_variable(text)


def _with_a_lone_apostrophe_quoted(found: re.Match[str]) -> str:
    """Quotes an apostrophe as in D:/bob's, which to sh would open a text."""
    return '"\'"' if found[0] == "'" else found[0]


def _as_sh_assignment(found: re.Match[str]) -> str:
    value = found["value"].strip().replace('"\'"', "'")
    if found["quote"]:
        value = value.removesuffix('"')
    elif re.fullmatch(r'"[^"]*"', value):
        value = value[1:-1]
    escaped = value.replace('"', '\\"')
    return f'{found["name"]}="{escaped}"'


def _with_one_spelling_of_each_variable(text: str) -> str:
    """Spells each variable as it was last set, since Windows ignores the case of their names."""
    spellings = {name.lower(): name for name in _SH_ASSIGNMENT.findall(text)}

    def respelled(found: re.Match[str]) -> str:
        prefix, name = found.groups()
        return f"{prefix}{spellings.get(name.lower(), name)}"

    return _SH_VARIABLE.sub(respelled, text)
