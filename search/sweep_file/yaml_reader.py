"""YAML as nested dicts, lists and strings, remembering the line of each key.

Scalars stay text until the schema says what they should be: `no` is a precision, `2024` a name, `1e-4` a number.
"""

import json
import re
from typing import Any

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from trainable.errors import InputError, Problem

MAX_DEPTH = 32
MAX_VALUES = 20_000  # with aliases expanded

# How messages name the origins that have no lines.
COMMAND_LINE = "--set"
DICT = "the sweep"

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_TEXT_KEY = re.compile(r"(prompt|prompts\.\d+|path|name|model|token)$")
_HASHTAG = re.compile(r"[ \t]+(#[^\s#].*?)\s*$", re.MULTILINE)  # people put a space after the # of a real comment
_NO_CHARACTER = re.compile("[\0\ud800-\udfff]")
_TEXT_THAT_NEEDS_QUOTES = re.compile(
    r"""
    \s* (?: -[ ] | [\w-]+:[ ] ) \s*                             # a list's dash, or a key
    (
        (?: \[[^\[\]]*\] | {[^{}]*} ) [ ,]* [^\s\#,\]}] .*?     # brackets with more after them: [trigger] on a beach
        | [@`%*] .*?                                            # or a sign that YAML keeps for itself
    )
    \s* (?: [ ]\#.* )?                                          # any comment
    """,
    re.VERBOSE,
)


def place_of(origin: str, line: int) -> str:
    """How a message names a line, as in `sweep.yaml:12`."""
    return origin if origin in (COMMAND_LINE, DICT) else f"{origin}:{line}"


def key_name(typed: str) -> str:
    """Spells a key as the schema does: `--Learning-Rate` is `learning_rate`."""
    return re.sub(r"[-\s]+", "_", typed.strip().lstrip("-").lower())


class YamlReader:
    """Reads a sweep's YAML, and then any values of `--set`, and gathers what it notices in them all."""

    def __init__(self) -> None:
        self.places: dict[str, str] = {}  # "train.batch_size" to "sweep.yaml:12"
        self.problems: list[Problem] = []
        self.warnings: list[str] = []
        self._values_read = 0
        self._origin = ""

    def read(self, text: str, origin: str, key: str = "") -> Any:
        """The plain values in a text, which is a whole file, or else the value of `key`."""
        self._origin = origin
        root = _parsed(text, origin)
        return None if root is None else self._value(root, key, depth=0)

    def _place(self, node: nodes.Node) -> str:
        return place_of(self._origin, node.start_mark.line + 1)

    def _value(self, node: nodes.Node, key: str, depth: int) -> Any:
        self._values_read += 1
        if depth > MAX_DEPTH or self._values_read > MAX_VALUES:
            raise _too_large(self._place(node))
        if isinstance(node, nodes.ScalarNode):
            return self._scalar(node, key)
        if isinstance(node, nodes.SequenceNode):
            self.places |= {f"{key}.{index}": self._place(item) for index, item in enumerate(node.value)}
            return [self._value(item, f"{key}.{index}", depth + 1) for index, item in enumerate(node.value)]
        return self._mapping(node, key, depth)

    def _scalar(self, node: nodes.ScalarNode, key: str) -> str | None:
        if _NO_CHARACTER.search(node.value):
            remedy = "Put text with backslashes in single quotes."
            raise InputError(f"{self._place(node)}: holds an escape that is no character. {remedy}")
        is_unquoted_text = not node.style and _TEXT_KEY.search(key)
        if is_unquoted_text:
            self._warn_of_a_hashtag(node, key)
        return None if node.tag == _NULL else node.value.strip()

    def _warn_of_a_hashtag(self, node: nodes.ScalarNode, key: str) -> None:
        """Warns where the end of a text, as in `my dog #2`, has been taken for a comment."""
        hashtag = _HASHTAG.match(node.end_mark.buffer or "", node.end_mark.pointer)
        if hashtag:
            without_an_index = key.rstrip(".0123456789")
            read_as = f"is read as {node.value!r}, since YAML takes `{hashtag[1]}` for a comment"
            self.warnings.append(f"{self._place(node)}: {without_an_index} {read_as}. If it is text, use quotes.")

    def _mapping(self, node: nodes.Node, key: str, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}  # from `<<`, which the mapping's own keys override
        mapping: dict[str, Any] = {}
        first_places: dict[str, str] = {}
        for name_node, value_node in node.value:
            place = self._place(name_node)
            if name_node.tag == _MERGE:
                for source in _merged_mappings(value_node, place):
                    merged = self._value(source, key, depth + 1) | merged
                continue
            name = _name_in(name_node, place)
            full_key = f"{key}.{name}" if key else name
            if name in mapping:
                self.problems.append(Problem(f"{place}: {full_key}: is a duplicate of {first_places[name]}. Keep one."))
                continue
            self.places[full_key] = first_places[name] = place
            mapping[name] = self._value(value_node, full_key, depth + 1)
        return merged | mapping


def _merged_mappings(node: nodes.Node, place: str) -> list[nodes.Node]:
    sources = node.value if isinstance(node, nodes.SequenceNode) else [node]
    if not all(isinstance(source, nodes.MappingNode) for source in sources):
        raise InputError(f"{place}: `<<` takes an alias of a mapping.")
    return sources


def _name_in(node: nodes.Node, place: str) -> str:
    if not isinstance(node, nodes.ScalarNode):
        raise InputError(f"{place}: a key should be a plain name. Put text that starts with a bracket in quotes.")
    is_a_number = re.match(r"[\d.]", node.value)  # a branch of the space may be named 1e-4
    return node.value if is_a_number else key_name(node.value)


def _parsed(text: str, origin: str) -> nodes.Node | None:
    """The text's tree of nodes. Raises InputError if it isn't YAML."""
    try:
        _refuse_a_huge_text(text, origin)
        return YAML(typ="safe", pure=True).compose(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        index = mark.line if mark else 0
        lines = text.splitlines()
        hint = _hint(str(error.problem), lines[index] if index < len(lines) else "")
        raise InputError(f"{origin}:{index + 1}: isn't valid YAML: {error.problem}.{hint}") from None
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:  # a bad character, escape or directive
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise InputError(f"{origin}:{line}: isn't valid YAML: {str(error).splitlines()[0]}.") from None


def _refuse_a_huge_text(text: str, origin: str) -> None:
    """Goes through the text as a stream, since building the tree of a deep one would overflow the stack."""
    depth = 0
    for count, event in enumerate(YAML(typ="safe", pure=True).parse(text)):
        if isinstance(event, events.CollectionStartEvent):
            depth += 1
        elif isinstance(event, events.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH or count > 2 * MAX_VALUES:
            raise _too_large(place_of(origin, event.start_mark.line + 1))


def _hint(problem: str, line: str) -> str:
    """Advice for one of ruamel's messages, given the line that it is about."""
    unquoted = _TEXT_THAT_NEEDS_QUOTES.fullmatch(line)
    if unquoted:
        text = unquoted[1]
        return f" Text that starts with {text[0]} needs quotes: {json.dumps(text, ensure_ascii=False)}"
    if "'\\t'" in problem:
        return " Indent with spaces, not tabs."
    if "escape" in problem or "hexdecimal" in problem:
        return " Put text with backslashes in single quotes."
    if "mapping values" in problem:
        return " Check the indentation and the space after each colon, and put text that holds a colon in quotes."
    return ""


def _too_large(place: str) -> InputError:
    limits = f"{MAX_DEPTH} levels or {MAX_VALUES:,} values"
    return InputError(f"{place}: goes past {limits}, with aliases expanded. No sweep needs that.")
