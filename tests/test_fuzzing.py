"""Every parser of ours gives a result or an InputError. FUZZ_ROUNDS=100000 makes it a long search."""

import os
import random
import re
import shutil

import pytest

from search.store.files import Store
from search.store.results import Results
from search.sweep_file.reader import BUNDLED, read_sweep_file
from search.trainers.diagnosis import diagnose
from search.trainers.imports import import_recipe
from search.trainers.loss_log import read_loss_log
from tests.search.sweep_file.test_reader import BRANCHED, HEAD, PIECES
from tests.search.trainers.test_imports import SOURCES
from tests.search.trainers.test_loss_log import FORMS
from tests.support import tiny
from tests.support.records import FORMAT_1
from tests.trainable.data.test_dataset import METADATA
from trainable.data.flaws import glance_at
from trainable.data.folder import list_folder
from trainable.data.images import UNREADABLE
from trainable.errors import InputError

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 200))
MORE_PIECES = [
    ";",
    "\r",
    "\0",
    "²",
    "٣",
    "inf",
    "null",
    "Total",
    " - ",
    "epoch",
    "\\ud800",
    "../",
    "9" * 5000,
    "1,000",
    "x",
]


def mutants(sources, rounds=ROUNDS):
    chance = random.Random(0)
    for _ in range(rounds):
        name = chance.choice(sorted(sources))
        tokens = re.findall(r"[\w.-]+|\W", sources[name])
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(tokens))
            tokens[at : at + chance.randint(0, 2)] = [chance.choice(chance.choice([PIECES, MORE_PIECES, tokens]))]
        yield name, "".join(tokens)


def assert_parses_or_refuses(texts, parse):
    outcomes = set()
    for name, text in texts:
        try:
            outcomes.add(bool(parse(name, text)))
        except InputError:
            outcomes.add(False)
        except Exception as error:
            pytest.fail(f"{error!r} on {text[:2000]!r}")
    assert outcomes == {True, False}


def test_loss_logs(tmp_path):
    def parse(_, text):
        (tmp_path / "log.csv").write_text(text, encoding="utf-8", newline="")
        return diagnose(*read_loss_log(tmp_path / "log.csv"))

    assert_parses_or_refuses(mutants(FORMS | {"epochs": "epoch,loss,grad_norm\n1,0.5,1\n2,nan,inf\n"}), parse)


def test_metadata(tmp_path):
    def parse(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        listing = list_folder(tmp_path)
        (tmp_path / name).unlink()
        return not listing.problems

    tiny.pictures(tmp_path, 2)
    assert_parses_or_refuses(mutants(METADATA), parse)


def test_sweep_files(tmp_path):
    def parse(_, text):
        (tmp_path / "sweep.yaml").write_text(text, encoding="utf-8", newline="")
        return not read_sweep_file(tmp_path / "sweep.yaml").document.problems

    sources = {"branched": HEAD + BRANCHED, "sdxl": (BUNDLED / "sdxl.yaml").read_text("utf-8")}
    assert_parses_or_refuses(mutants(sources, ROUNDS // 4), parse)


def test_other_trainers_files(tmp_path):
    def parse(name, text):
        (tmp_path / "out.yaml").unlink(missing_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        try:
            import_recipe([tmp_path / name.replace("kohya-data", "kohya")], tmp_path / "out.yaml")
        finally:
            (tmp_path / name).write_text(sources[name], encoding="utf-8")
        assert not read_sweep_file(tmp_path / "out.yaml").document.problems
        return True

    sources = {
        path.name: path.read_text("utf-8")
        for path in shutil.copytree(SOURCES, tmp_path, dirs_exist_ok=True).glob("*.*")
    }
    assert_parses_or_refuses(mutants(sources, ROUNDS // 2), parse)


def test_manifests(tmp_path):
    def parse(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return Results.open(Store(tmp_path)).search

    assert_parses_or_refuses(mutants({"sweep.json": (FORMAT_1 / "toy" / "sweep.json").read_text("utf-8")}), parse)


@pytest.mark.parametrize("format", ["png", "jpg", "webp", "tiff", "gif", "bmp"])
def test_images(tmp_path, format):
    tiny.Image.open(tiny.pictures(tmp_path, 1) / "0.png").save(path := tmp_path / f"1.{format}")
    chance, content = random.Random(0), path.read_bytes()

    def parse(at, byte):
        try:
            return glance_at(str(path), content[:at] + byte + content[at + 1 :] * bool(byte), lambda _: (32, 32))
        except UNREADABLE:
            return False

    changes = (
        (chance.randrange(chance.choice([64, len(content)])), chance.randbytes(n % 5 > 0)) for n in range(ROUNDS // 4)
    )
    assert_parses_or_refuses([(0, content[:1]), *changes], parse)
