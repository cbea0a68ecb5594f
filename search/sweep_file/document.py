"""YAML as nested dicts, lists and strings, remembering the line of each key.

Scalars stay text until the schema says what they should be: `no` is a precision, `2024` a name, `1e-4` a number.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from trainable.errors import InputError, Problem
from trainable.formats.text_files import read_text

MAX_BYTES = 256 * 2**10
MAX_DEPTH = 32
MAX_VALUES = 20_000  # with aliases expanded

_DICT = "the sweep"  # how messages name one that was given as a dict
_TEXT_KEY = r"(prompt|prompts\.\d+|path|name|model|token)$"
_HASH = re.compile(r"[ \t]+(#[^\s#].*?)\s*$", re.MULTILINE)  # people put a space after the # of a real comment
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


@dataclass
class Document:
    """A sweep file as plain values, with the line that each key was on."""

    origin: str  # as messages name it
    text: str
    folder: Path  # where its relative paths start
    values: dict[str, Any] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)  # "train.batch_size" to "sweep.yaml:12"
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    size: int = 0

    def place(self, line: int) -> str:
        return _place(self.origin, line)

    def located(self, problems: Iterable[Problem]) -> InputError:
        """The problems in the file's order, each at its key's line, or at that of the nearest key above."""
        lines = []
        for message, key in dict.fromkeys(problems):
            known = max((name for name in self.places if f"{key}.".startswith(f"{name}.")), key=len, default=None)
            shown = re.sub(r"\.\d+$", "", key)
            lines.append(f"{self.places[known] if known else self.place(1)}: {shown}: {message}" if key else message)
        return InputError(
            *sorted(
                dict.fromkeys(lines), key=lambda line: int(found[1]) if (found := re.search(r":(\d+): ", line)) else 0
            )
        )


def read_document(path: Path, overrides: Sequence[str] = ()) -> Document:
    return _filled(Document(str(path), read_text(path, MAX_BYTES), path.parent), overrides)


def dict_as_document(values: Mapping[str, Any]) -> Document:
    """It goes through the same reader as a file, since JSON is YAML."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(value, "tolist"):  # NumPy's numbers and arrays
            return value.tolist()
        raise InputError(
            f"The sweep holds a {type(value).__name__}, and takes only what YAML does. "
            'Write a range as {"loguniform": [1e-5, 1e-2]}, and choices as a list.'
        )

    return _filled(Document(_DICT, json.dumps(dict(values), indent=1, ensure_ascii=False, default=plain), Path.cwd()))


def _filled(document: Document, overrides: Sequence[str] = ()) -> Document:
    text = document.text.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    values = _parse(document, text, "", document.origin)
    if not isinstance(values, dict):
        raise InputError(
            f"{document.place(1)}: should hold keys such as `model:` and `data:`. "
            "`diffsweep init` writes a file to start from."
        )
    document.values = values
    for override in overrides:
        _override(document, override)
    return document


def _place(origin: str, line: int) -> str:
    return origin if origin in ("--set", _DICT) else f"{origin}:{line}"


def key_name(typed: str) -> str:
    return re.sub(r"[-\s]+", "_", typed.strip().lstrip("-").lower())


def _override(document: Document, override: str) -> None:
    typed, equals, text = override.partition("=")
    if not equals or not typed.strip():
        raise InputError(f"--set {override}: should look like --set train.learning_rate=1e-4")
    *parents, last = names = [key_name(name) for name in typed.split(".")]
    section = document.values
    for name in parents:
        if not isinstance(section.get(name), dict):
            section[name] = {}
        section = section[name]
    key = ".".join(names)
    document.places = {name: place for name, place in document.places.items() if not name.startswith(f"{key}.")}
    document.places[key] = "--set"
    section[last] = _parse(document, text, key, "--set") if _is_yaml(text.strip()) else text.strip()
    if section[last] is None and parents == ["space"]:
        del section[last]


def _is_yaml(value: str) -> bool:
    """Any other value is taken as typed: a prompt may hold ": " or " #", and a command may quote its program."""
    goes_on_after_its_quotes = re.match(r"""("(\\.|[^"\\])*"|'(''|[^'])*')\s+[^\s#]""", value)
    return value in ("", "null", "~") or (value[0] in "[{\"'" and not goes_on_after_its_quotes)


def _parse(document: Document, text: str, key: str, origin: str) -> Any:
    try:
        depth = 0
        for count, event in enumerate(YAML(typ="safe", pure=True).parse(text)):
            if isinstance(event, events.CollectionStartEvent):
                depth += 1
            elif isinstance(event, events.CollectionEndEvent):
                depth -= 1
            if depth > MAX_DEPTH or count > 2 * MAX_VALUES:
                raise _too_large(_place(origin, event.start_mark.line + 1))
        root = YAML(typ="safe", pure=True).compose(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        number = mark.line if mark else 0
        hint = _hint(str(error.problem), "".join(text.splitlines()[number : number + 1]))
        raise InputError(f"{origin}:{number + 1}: isn't valid YAML: {error.problem}.{hint}") from None
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:  # a bad character, escape or directive
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise InputError(f"{origin}:{line}: isn't valid YAML: {str(error).splitlines()[0]}.") from None
    return None if root is None else _plain(document, root, key, origin, 0)


def _hint(problem: str, line: str) -> str:
    if found := re.fullmatch(
        r"\s*(?:- |[\w-]+: )\s*((?:\[[^\[\]]*\]|{[^{}]*})[ ,]*[^\s#,\]}].*?|[@`%*].*?)\s*(?: #.*)?", line
    ):
        return f" Text that starts with {found[1][0]} needs quotes: {json.dumps(found[1], ensure_ascii=False)}"
    if "'\\t'" in problem:
        return " Indent with spaces, not tabs."
    if "escape" in problem or "hexdecimal" in problem:
        return " Put text with backslashes in single quotes."
    if "mapping values" in problem:
        return " Check the indentation and the space after each colon, and put text that holds a colon in quotes."
    return ""


def _too_large(place: str) -> InputError:
    return InputError(
        f"{place}: goes past {MAX_DEPTH} levels or {MAX_VALUES:,} values, with aliases expanded. No sweep needs that."
    )


def _plain(document: Document, node: nodes.Node, key: str, origin: str, depth: int) -> Any:
    def place(of: nodes.Node) -> str:
        return _place(origin, of.start_mark.line + 1)

    document.size += 1
    if depth > MAX_DEPTH or document.size > MAX_VALUES:
        raise _too_large(place(node))
    if isinstance(node, nodes.ScalarNode):
        if re.search("[\0\ud800-\udfff]", node.value):
            raise InputError(
                f"{place(node)}: holds an escape that is no character. Put text with backslashes in single quotes."
            )
        if (
            not node.style
            and re.search(_TEXT_KEY, key)
            and (cut := _HASH.match(node.end_mark.buffer or "", node.end_mark.pointer))
        ):
            read_as = f"is read as {node.value!r}, since YAML takes `{cut[1]}` for a comment"
            document.warnings.append(
                f"{place(node)}: {key.rstrip('.0123456789')} {read_as}. If it is text, use quotes."
            )
        return None if node.tag == _NULL else node.value.strip()
    if isinstance(node, nodes.SequenceNode):
        document.places |= {f"{key}.{index}": place(item) for index, item in enumerate(node.value)}
        return [_plain(document, item, f"{key}.{index}", origin, depth + 1) for index, item in enumerate(node.value)]

    merged: dict[str, Any] = {}
    mapping: dict[str, Any] = {}
    first_places: dict[str, str] = {}
    for name_node, value_node in node.value:
        if name_node.tag == _MERGE:
            for source in value_node.value if isinstance(value_node, nodes.SequenceNode) else [value_node]:
                if not isinstance(source, nodes.MappingNode):
                    raise InputError(f"{place(name_node)}: `<<` takes an alias of a mapping.")
                merged = _plain(document, source, key, origin, depth + 1) | merged
            continue
        if not isinstance(name_node, nodes.ScalarNode):
            raise InputError(
                f"{place(name_node)}: a key should be a plain name. Put text that starts with a bracket in quotes."
            )
        typed = name_node.value
        name = typed if re.match(r"[\d.]", typed) else key_name(typed)  # a branch may be 1e-4
        full = f"{key}.{name}" if key else name
        if name in mapping:
            document.problems.append(
                Problem(f"{place(name_node)}: {full}: is a duplicate of {first_places[name]}. Keep one.")
            )
            continue
        document.places[full] = first_places[name] = place(name_node)
        mapping[name] = _plain(document, value_node, full, origin, depth + 1)
    return merged | mapping
