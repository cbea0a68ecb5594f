"""What import-linter can't hold of the source's shape."""

import re

from tests.support import ROOT
from trainable.registry.families import FAMILIES
from trainable.registry.methods import METHODS
from trainable.registry.optimizers import OPTIMIZERS

SOURCE = {
    path.relative_to(ROOT): path.read_text(encoding="utf-8")
    for package in ("search", "trainable")
    for path in (ROOT / package).rglob("*.py")
}


def test_nothing_branches_on_the_name_of_a_family_a_method_or_an_optimizer():
    names = "|".join([*FAMILIES, *METHODS, *OPTIMIZERS])
    branch = re.compile(rf'(==|!=| in) \(?"({names})"|"({names})" (not )?in ')
    # Those read the words of other trainers, and of earlier formats.
    ours = {path: text for path, text in SOURCE.items() if "trainers" not in path.parts and path.stem != "migrations"}
    assert [str(path) for path, text in ours.items() if branch.search(text)] == []


def test_private_names_of_ray_and_mlflow_are_each_in_one_place():
    private = re.compile(r"from (ray|mlflow)\S*(\._|\.experimental|\.generated|\.store| import _)")
    places = {(found[1], path.as_posix()) for path, text in SOURCE.items() for found in private.finditer(text)}
    assert places == {
        ("ray", "search/runner/ray/internals/core.py"),
        ("ray", "search/runner/ray/internals/slot_trainer.py"),
        ("mlflow", "search/output/mlflow/internals.py"),
    }
