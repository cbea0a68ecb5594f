"""Writes spaces/sweep.schema.json, with the types of the code and the words of sweep-file.md: make schema"""

import json
import re
from pathlib import Path

from search.sweep_file.schema import SECTIONS, Header
from trainable.config import FIXED_KEYS, TARGET_SETS
from trainable.fields import CanBeOff
from trainable.registry.methods import METHODS
from trainable.registry.optimizers import OPTIMIZERS

PAGE = Path(__file__).with_name("sweep-file.md")
SCHEMA = PAGE.parents[1] / "spaces" / "sweep.schema.json"

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_PAIR = {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2}
_NAMES = {"method": list(METHODS), "optimizer": list(OPTIMIZERS)}
_SUGGESTED = {"lora_targets": list(TARGET_SETS), "objective": ["loss", "pictures"]}
_SHORTHANDS = {  # that a validator takes, beside the field's own type
    "confirm": {"type": "boolean"},
    "prompts": {"type": "string"},
    "folders": {"type": "array", "items": {"type": ["string", "object"]}},
}


def documented():
    """The default and the meaning of each key on the page, by section. The top level's is named ''."""
    sections = {}
    for title, text in re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        if "| Key | Default | Meaning |" in text:
            rows = re.findall(r"^\| `(\w+)` \|(.*?)\|(.*)\|$", text, re.MULTILINE)
            name = title.strip("`").replace("Top level", "")
            sections[name] = {key: (default.strip(), meaning.strip()) for key, default, meaning in rows}
    return sections


def schema():
    words = documented()
    keys = {name: _keys(section, words[name]) for name, section in ({"": Header} | SECTIONS).items()}
    keys["train"]["betas"] = _PAIR | {"description": words["train"]["betas"][1]}
    varied = {key: _varied(key, each) for key, each in keys["train"].items() if key not in FIXED_KEYS}
    sections = {name: _mapping(keys[name]) for name in SECTIONS} | {"space": _mapping(varied)}
    return _mapping(keys[""] | sections) | {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A diffsweep sweep file",
        "required": ["data"],
        "$defs": SECTIONS["data"].model_json_schema()["$defs"],
    }


def _keys(section, words):
    keys = {}
    for key, typed in section.model_json_schema()["properties"].items():
        typed = _standard(typed) | ({"enum": _NAMES[key]} if key in _NAMES else {})
        others = [_SHORTHANDS[key]] if key in _SHORTHANDS else []
        others += [{"enum": _SUGGESTED[key]}] if key in _SUGGESTED else []
        others += [{"const": "none"}] if CanBeOff in section.model_fields[key].metadata else []
        default, meaning = (re.sub(r"\[(.*?)\]\(.*?\)", r"\1", each) for each in words[key])
        description = f"{meaning} Default: {default}.".strip() if default else meaning
        keys[key] = ({"anyOf": [typed, *others]} if others else typed) | {"description": description}
    return keys


def _standard(typed):
    if isinstance(typed, list):
        return list(map(_standard, typed))
    if not isinstance(typed, dict):
        return typed
    return {_BOUNDS.get(name, name): _standard(each) for name, each in typed.items() if name != "title"}


def _varied(key, fixed):
    value = {"$ref": f"#/properties/train/properties/{key}"}
    choices = {"type": "array", "items": value, "minItems": 1}
    branches = {"type": "object", "additionalProperties": {"$ref": "#/properties/space"}}
    forms = {"choice": {"anyOf": [choices, branches]}}
    if re.search('"(number|integer)"', json.dumps(fixed)):
        forms |= dict.fromkeys(("loguniform", "uniform", "randint"), _PAIR)
        forms["quniform"] = _PAIR | {"minItems": 3, "maxItems": 3}
    return {"description": fixed["description"], "anyOf": [value, choices, _mapping(forms) | {"maxProperties": 1}]}


def _mapping(properties):
    return {"type": ["object", "null"], "additionalProperties": False, "properties": properties}


if __name__ == "__main__":
    SCHEMA.write_text(json.dumps(schema(), ensure_ascii=False, separators=(",", ":")) + "\n", "utf-8")
