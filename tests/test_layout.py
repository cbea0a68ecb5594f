"""What import-linter can't hold of the source's shape."""

import ast
import re
from collections import Counter

from tests.support import ROOT
from trainable.registry.families import FAMILIES
from trainable.registry.methods import METHODS
from trainable.registry.optimizers import OPTIMIZERS

SOURCE = {
    path.relative_to(ROOT): path.read_text()
    for package in ("search", "trainable")
    for path in (ROOT / package).rglob("*.py")
}


def test_no_two_classes_share_a_name():
    nodes = (node for text in SOURCE.values() for node in ast.walk(ast.parse(text)))
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert len(counts) > 50 and [name for name, count in counts.items() if count > 1] == []


def test_nothing_branches_on_the_name_of_a_family_a_method_or_an_optimizer():
    names = "|".join([*FAMILIES, *METHODS, *OPTIMIZERS])
    branch = re.compile(rf'(==|!=| in) \(?"({names})"|"({names})" (not )?in ')
    # Those read the words of other trainers, and of earlier formats.
    ours = {path: text for path, text in SOURCE.items() if "trainers" not in path.parts and path.stem != "migrations"}
    assert [str(path) for path, text in ours.items() if branch.search(text)] == []


def test_each_class_and_public_function_of_the_core_says_what_it_is():
    core = ("driver.py", "runner", "strategy", "verdict", "store", "training", "evaluation", "runtime")
    bare = [
        f"{path}: {node.name}"
        for path, text in SOURCE.items()
        if path.parts[1] in core
        for node in ast.parse(text).body
        if isinstance(node, ast.ClassDef) or (isinstance(node, ast.FunctionDef) and not node.name.startswith("_"))
        if not ast.get_docstring(node)
    ]
    assert bare == []


def test_private_names_of_ray_and_mlflow_are_each_in_one_place():
    private = re.compile(r"from (ray|mlflow)\S*(\._|\.experimental|\.generated|\.store| import _)")
    places = {(found[1], str(path)) for path, text in SOURCE.items() for found in private.finditer(text)}
    assert places == {
        ("ray", "search/runner/ray/internals/core.py"),
        ("ray", "search/runner/ray/internals/slot_trainer.py"),
        ("mlflow", "search/output/mlflow/embedded.py"),
    }
