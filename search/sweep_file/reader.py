"""A whole sweep file, with every value typed and in range."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from search.sweep_file.document import Document, dict_as_document, read_document
from search.sweep_file.mistakes import unknown_key, wrong_values
from search.sweep_file.sample_prompts import with_plain_prompts
from search.sweep_file.schema import (
    NO_MODEL,
    SECTIONS,
    TOP_LEVEL_KEYS,
    Header,
    Resources,
    Samples,
    Search,
    TrainerSettings,
)
from search.sweep_file.space import Space, combinations, extremes
from search.sweep_file.space_reader import beta_pair, read_space
from trainable.config import DataSettings, Recipe
from trainable.errors import InputError, Problem
from trainable.fields import Section
from trainable.formats.buckets import fetch, mirror_of
from trainable.objective import Objective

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
        """The recipe with the longest warm-up, in a trial of so many images."""
        return max(self.recipes_by("warmup_images", "warmup_share"), key=lambda recipe: recipe.warmup_of(total))

    def key_for(self, key: str, value: Any) -> str:
        """Where the file gives a `train` key this value."""
        return f"train.{key}" if getattr(self.train, key) == value else f"space.{key}"


def find_sweep_file(name: str) -> Path:
    """Finds the file that a command names: on this machine, in a bucket, or among the bundled ones."""
    typed = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises on an unknown user)
    path = fetch(mirror_of(name) or typed)
    if path.is_file():
        return path
    bundled = {file.stem: file for file in BUNDLED.glob("*.yaml")}
    stem = name.removeprefix("spaces/").removesuffix(".yaml")
    if stem in bundled:
        return bundled[stem]
    if Path(f"{typed}.yaml").is_file():
        raise InputError(f"{name} is no file. Did you mean {name}.yaml?")
    raise InputError(f"{name}: is neither a file nor a bundled space ({', '.join(sorted(bundled))}).")


def read_sweep_file(path: Path, overrides: Sequence[str] = ()) -> SweepFile:
    return _typed(read_document(path, overrides), path.stem)


def read_sweep_dict(values: Mapping[str, Any]) -> SweepFile:
    return _typed(dict_as_document(values), "sweep")


def _typed(document: Document, default_name: str) -> SweepFile:
    """Types each section of a document.

    Mistakes are left in `document.problems`, with defaults in their place, so that later checks can add theirs.
    """
    values, problems = document.values, document.problems
    sections = {name: _keys_under(name, values, problems) for name in SECTIONS}
    for key in values:
        if key not in TOP_LEVEL_KEYS:
            problems.append(Problem(unknown_key(key, TOP_LEVEL_KEYS), key or "''"))
    data = sections["data"]
    if not data.get("folders") and data.get("path") is None:
        problems.append(Problem("is required.", "data.path"))
    header = {"name": default_name} | {key: values[key] for key in Header.model_fields if key in values}
    return SweepFile(
        document,
        _section(Header, "", header, problems, name="sweep", model=NO_MODEL),
        _section(DataSettings, "data", data, problems),
        _section(Recipe, "train", _with_betas_apart(sections["train"], problems), problems),
        read_space(values.get("space"), problems),
        _section(Search, "search", sections["search"], problems),
        _section(Resources, "resources", sections["resources"], problems),
        _section(Samples, "samples", with_plain_prompts(sections["samples"], data, document), problems),
        _section(TrainerSettings, "trainer", sections["trainer"], problems),
    )


def _keys_under(section: str, values: dict[str, Any], problems: list[Problem]) -> dict[str, Any]:
    written = values.get(section)
    if isinstance(written, dict):
        return written
    if written is not None:
        example = next(iter(SECTIONS[section].model_fields))
        problems.append(Problem(f"should hold indented keys, such as `{example}:`.", section))
    return {}


def _section(kind: type[S], name: str, values: dict[str, Any], problems: list[Problem], /, **stand_ins: str) -> S:
    """Types one section, leaving out its wrong keys. `stand_ins` take the place of those that it can't do without."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems += wrong_values(error, name, list(kind.model_fields))
        wrong = {detail["loc"][0] for detail in error.errors()}
        return kind.model_validate(stand_ins | {key: value for key, value in values.items() if key not in wrong})


def _with_betas_apart(train: dict[str, Any], problems: list[Problem]) -> dict[str, Any]:
    """Turns `betas` into `beta1` and `beta2`, which are all that a recipe has."""
    if "betas" not in train:
        return train
    rest = {key: value for key, value in train.items() if key != "betas"}
    if "beta1" in rest or "beta2" in rest:
        problems.append(Problem("repeats beta1 or beta2. Keep one form.", "train.betas"))
    try:
        rest |= beta_pair(train["betas"], "train.betas")
    except InputError as error:
        problems += error.problems
    return rest
