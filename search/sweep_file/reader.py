"""A whole sweep file, with every value typed and in range."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from search.sweep_file import prompt_files
from search.sweep_file.document import Document, dict_as_document, read_document
from search.sweep_file.mistakes import unknown_key, wrong_values
from search.sweep_file.prompt_syntax import plain_words, syntax_notes
from search.sweep_file.schema import NO_MODEL, SECTIONS, Header, Resources, Samples, Search, TrainerSettings
from search.sweep_file.space import Space, combinations, extremes
from search.sweep_file.space_reader import beta_pair, read_space
from trainable.config import DataSettings, Recipe
from trainable.data.reading import TRIGGER_SLOT
from trainable.errors import InputError, Problem
from trainable.fields import Section
from trainable.formats.buckets import fetch, mirror_of
from trainable.objective import Objective
from trainable.windows import typed_path

_PACKAGE = Path(__file__).parent.parent
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent / "spaces"

S = TypeVar("S", bound=Section)


@dataclass(frozen=True)
class SweepFile:
    """A sweep file's sections, typed, beside the document that they came from."""

    document: Document
    header: Header
    data: DataSettings
    train: Recipe
    space: Space
    search: Search
    resources: Resources
    samples: Samples
    trainer: TrainerSettings

    @property
    def objective(self) -> Objective:
        """What decides between its trials."""
        return Objective(self.search.objective)

    @property
    def needs_the_subject_found(self) -> bool:
        """Whether any of its recipes learns the photos' subject without their background."""
        return any(recipe.learns_the_subject_alone for recipe in self.recipes_by("background"))

    def values_of(self, key: str) -> list[Any]:
        """The baseline's value of a `train` key, then the extremes that the space gives it."""
        return [getattr(self.train, key), *extremes(self.space).get(key, [])]

    def recipes_by(self, *keys: str) -> list[Recipe]:
        """The baseline, then the space's recipes that differ in these keys."""
        return [self.train, *(self.train.model_copy(update=each) for each in combinations(self.space, keys))]

    def slowest_to_warm_up(self, total: int) -> Recipe:
        return max(self.recipes_by("warmup_images", "warmup_share"), key=lambda recipe: recipe.warmup_of(total))

    def key_for(self, key: str, value: Any) -> str:
        """Where the file gives a `train` key this value."""
        return f"train.{key}" if getattr(self.train, key) == value else f"space.{key}"


def find_sweep_file(name: str) -> Path:
    bundled = {path.stem: path for path in BUNDLED.glob("*.yaml")}
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises on an unknown user)
    if (path := fetch(mirror_of(name) or path)).is_file():
        return path
    if (stem := name.removeprefix("spaces/").removesuffix(".yaml")) in bundled:
        return bundled[stem]
    raise InputError(f"{name}: is neither a file nor a bundled space ({', '.join(sorted(bundled))}).")


def read_sweep_file(path: Path, overrides: Sequence[str] = ()) -> SweepFile:
    return _typed(read_document(path, overrides), path.stem)


def read_sweep_dict(values: Mapping[str, Any]) -> SweepFile:
    return _typed(dict_as_document(values), "sweep")


def _typed(document: Document, default_name: str) -> SweepFile:
    """Mistakes are left in `document.problems`, with defaults in their place, so that later checks can add theirs."""
    values, problems = dict(document.values), document.problems
    for name in SECTIONS:
        if not isinstance(values.setdefault(name, None), dict):
            if values[name] is not None:
                problems.append(
                    Problem(f"should hold indented keys, such as `{next(iter(SECTIONS[name].model_fields))}:`.", name)
                )
            values[name] = {}
    top_level = [*Header.model_fields, *SECTIONS, "space"]
    problems += [Problem(unknown_key(key, top_level), key or "''") for key in values if key not in top_level]
    if not values["data"].get("folders") and values["data"].get("path") is None:
        problems.append(Problem("is required.", "data.path"))
    header = {"name": default_name} | {key: values[key] for key in Header.model_fields if key in values}
    return SweepFile(
        document,
        _section(Header, "", header, problems, name="sweep", model=NO_MODEL),
        _section(DataSettings, "data", values["data"], problems),
        _section(Recipe, "train", _with_betas_apart(values["train"], problems), problems),
        read_space(values.get("space"), problems),
        _section(Search, "search", values["search"], problems),
        _section(Resources, "resources", values["resources"], problems),
        _section(Samples, "samples", _with_plain_prompts(values["samples"], values["data"], document), problems),
        _section(TrainerSettings, "trainer", values["trainer"], problems),
    )


def _section(kind: type[S], name: str, values: dict[str, Any], problems: list[Problem], /, **required: str) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems += wrong_values(error, name, list(kind.model_fields))
        wrong = {detail["loc"][0] for detail in error.errors()}
        return kind.model_validate(required | {key: value for key, value in values.items() if key not in wrong})


def _with_plain_prompts(samples: dict[str, Any], data: dict[str, Any], document: Document) -> dict[str, Any]:
    """Reads any file of prompts, turns their options into keys that aren't set, and fills in the trigger word."""
    key, given = "samples.prompts", samples.get("prompts")
    given = [given] if isinstance(given, str) else given
    if not isinstance(given, list) or not all(isinstance(entry, str) for entry in given):
        return samples  # whose type is checked with the others
    start, entries = Path.cwd() if document.places.get(key) == "--set" else document.folder, []
    try:
        for entry in given:
            is_a_file = entry.lower().endswith(prompt_files.SUFFIXES)
            entries += _entries_in(start, entry) if is_a_file else [entry]
    except InputError as error:
        document.problems.append(Problem(str(error), key))
    negative = samples.get("negative_prompt")
    if isinstance(negative, str):
        samples = samples | {"negative_prompt": plain_words(negative)}
        document.warnings += [f"samples.negative_prompt: {note}" for note in syntax_notes([negative])]
    prompts = prompt_files.without_options(entries)
    document.warnings += [f"{key}: {note}" for note in prompts.notes]
    texts, trigger = prompts.texts, data.get("trigger_word")
    if trigger:
        texts = [TRIGGER_SLOT.sub(lambda _: str(trigger), text) for text in texts]
    elif slot := next(filter(None, map(TRIGGER_SLOT.search, texts)), None):
        document.problems.append(
            Problem(f"nothing is put in the place of {slot[0]}. Set data.trigger_word, or replace it.", key)
        )
    return prompts.settings | samples | {"prompts": texts}


def _entries_in(start: Path, name: str) -> list[Any]:
    path = mirror_of(name) or start / typed_path(name)
    if not (entries := prompt_files.read_prompt_file(fetch(path))):
        raise InputError(f"{path}: holds no prompt.")
    return entries


def _with_betas_apart(train: dict[str, Any], problems: list[Problem]) -> dict[str, Any]:
    rest = {key: value for key, value in train.items() if key != "betas"}
    if "betas" in train:
        if rest.keys() & {"beta1", "beta2"}:
            problems.append(Problem("repeats beta1 or beta2. Keep one form.", "train.betas"))
        try:
            rest |= beta_pair(train["betas"], "train.betas")
        except InputError as error:
            problems += error.problems
    return rest
