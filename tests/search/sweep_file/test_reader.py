"""The sweep file: values as people mean them, and every mistake at its line."""

import random
import re

import pytest

from search.store.records import Record
from search.strategy.attempts import Attempt
from search.strategy.proposals import Guide
from search.sweep_file.reader import BUNDLED, read_sweep_file
from search.sweep_file.schema import SECTIONS, Header
from search.sweep_file.space import Range, dimensions, draw, locate, shown
from tests.support import ROOT
from trainable.config import Recipe
from trainable.errors import InputError

HEAD = "model: m\ndata:\n  path: p\n"


@pytest.fixture
def read(tmp_path):
    def checked(text, *overrides):
        (path := tmp_path / "sweep.yaml").write_text(text, encoding="utf-8", newline="")
        file = read_sweep_file(path, overrides)
        if file.document.problems:
            raise file.document.located(file.document.problems)
        return file

    return checked


def test_values_mean_what_was_typed(read):
    text = """\ufeff# mine
Name: 2024
model: m
data: {path: p, prompt: 007, validation: 10%}
train:
  Learning-Rate: 2e-5
  lora_rank: "16"
  optimizer: AdamW8bit
  mixed_precision: no
  max_grad_norm: None
  amsgrad: Yes
  betas: [.95, 0.98]
  lora_targets: to_q, to_out.0
space:
search: {max_images: 1e3, min_images: 1_00, confirm: true}
"""
    file = read(text.replace("\n", "\r\n").replace("  ", "\N{NO-BREAK SPACE} "))
    assert (file.header.name, file.data.prompt, file.data.validation, file.space) == ("2024", "007", 0.1, {})
    assert file.train == Recipe(
        learning_rate=2e-5,
        lora_rank=16,
        optimizer="adamw_8bit",
        max_grad_norm=None,
        amsgrad=True,
        beta1=0.95,
        beta2=0.98,
        lora_targets=["to_q", "to_out.0"],
    )
    assert (file.search.max_images, file.search.min_images, file.search.confirm) == (1000, 100, 3)


def test_set_overrides_the_file(read):
    file = read(
        HEAD + "space: {lora_rank: [2, 4], beta1: [0.5]}",
        "space.lora_rank=[8, 16]",
        "space.beta1=",
        "data.prompt=style: #1",
    )
    assert ({key: str(each) for key, each in file.space.items()}, file.data.prompt) == (
        {"lora_rank": "8, 16"},
        "style: #1",
    )
    with pytest.raises(InputError, match=r"--set: train\.lr: .*learning_rate"):
        read(HEAD, "train.lr=1")


def test_set_keeps_the_quotes_around_a_first_word_and_drops_those_around_the_whole(read):
    for command in (r'"C:\Program Files\python.exe" train.py {config}', "'/my env/python' train.py '{config}'"):
        assert read(HEAD, f"trainer.command={command}").trainer.command == command
    for typed, meant in {r'"a 7\" toy"': 'a 7" toy', "'the toys'' box' # mine": "the toys' box"}.items():
        assert read(HEAD, f"data.prompt={typed}").data.prompt == meant


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "should hold keys"),
        ("data:\n\tpath: p", "2: .*not tabs"),
        ('model: "C:\\Users\\me"', "single quotes"),
        ("data: {path: p}", "model: is required"),
        (HEAD + "  prompt: a photo: of a dog", "4: .*in quotes"),
        (HEAD + "  prompt: [trigger] dog", r'4: .*needs quotes: "\[trigger\] dog"'),
        (HEAD + "samples:\n  prompts:\n    - {trigger}, a dog", '6: .*needs quotes: "{trigger}, a dog"'),
        (HEAD + "  resolution: 1024,1024", "two sides. Give one, as in `resolution: 1024`"),
        (HEAD + "  resolution: [896, 1152]", "`resolution: 1016`. With aspect_buckets"),
        (HEAD + "space: {learning_rate: {loguniform: [-11.5, -6.9]}}", r"mean \[1e-5, 1e-3\]"),
        (HEAD + "space: {learning_rate: {loguniform: [-5, -3]}}", r"mean \[1e-5, 1e-3\]"),
        (HEAD + "train: {use_dora: true}", "use_dora: isn't a key. Did you mean lora_variant: dora"),
        (HEAD + "train: {lora_scale: 1}", "lora_scale: isn't a key. The keys"),
        (HEAD + "train: {lerning_rate: 1}", "Did you mean learning_rate"),
        (HEAD + "search: {trails: 1}", "Did you mean trials"),
        (HEAD + "name: ../../etc", "4: name: .*no slash"),
        (HEAD + "train: {learning_rate: [1e-4, 1e-3]}", "belong under `space`"),
        (HEAD + "train: {learning_rate: .nan}", "should be a number"),
        (HEAD + "search:\n  max_images: 1,600", "5: .*ambiguous"),
        (HEAD + "search: {trials: 1e9}", "10000"),
        (HEAD + "space: {betas: [[0.9, 0.99]], beta1: [0.5]}", "varies beta1"),
        (HEAD + "space: {beta1: {quniform: [0, 0.9, 0.2]}}", "doesn't lead"),
        (HEAD + "space: {optimizer: {uniform: [0, 1]}}", "should be 'adamw'"),
        ("a: " + "[" * 5000, "goes past 32 levels"),
        ("a: &a [*a]", "goes past"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "20,000 values"),
        ("# " + "x" * 300_000, "larger than 256 KiB"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_gets_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_text_that_a_hash_cuts_short_is_warned_of(read):
    [warning] = read(HEAD + "  prompt: photo of dog #1\n  class_prompt: a dog  # of any breed").document.warnings
    assert "sweep.yaml:4: data.prompt is read as 'photo of dog'" in warning and "`#1`" in warning


BRANCHED = """space:
  optimizer:
    choice:
      adamw: {learning_rate: {loguniform: [1e-4, 1e-2]}, batch_size: [1, 2]}
      lion: {learning_rate: {loguniform: [1e-6, 1e-5]}, batch_size: [4, 8]}
  betas: [[0.9, 0.999], [0.95, 0.98]]
  warmup_images: {randint: [0, 3]}
  lora_dropout: {quniform: [0.1, 0.3, 0.1]}
  lora_rank: {loguniform: [1, 64]}
  weight_decay: {uniform: [0.012345, 0.012346]}
"""


def test_every_proposal_is_inside_its_branch(read):
    file, records = read(HEAD + BRANCHED), [Record(trial=0, recipe=Recipe(), status="completed")]
    for trial in range(1, 40):
        recipe = Recipe(**Guide(file.space, file.train, 10).propose(list(map(Attempt.of, records))))
        records.append(
            Record.model_validate_json(Record(trial=trial, recipe=recipe, status="diverged").model_dump_json())
        )
        (low, high), batches = {"adamw": ((1e-4, 1e-2), (1, 2)), "lion": ((1e-6, 1e-5), (4, 8))}[recipe.optimizer]
        assert low <= recipe.learning_rate <= high and recipe.batch_size in batches
        assert (recipe.beta1, recipe.beta2) in ((0.9, 0.999), (0.95, 0.98)) and recipe.lora_dropout in (0.1, 0.2, 0.3)
        assert locate(file.space, records[-1].recipe.model_dump())
    assert {record.recipe.warmup_images for record in records} == {0, 1, 2}
    assert locate(file.space, Recipe().model_dump()) is None


PIECES = [
    "[",
    "]",
    "{",
    "}",
    ":",
    ",",
    "\n",
    "  ",
    "- ",
    "&a ",
    "*a",
    "<<: ",
    "!!set ",
    "? ",
    '"',
    "'",
    "#",
    "---\n",
    "%",
    "\t",
    "\x07",
    "é",
    "\\",
    "~",
    "true",
    "-1",
    "0",
    "1e999",
    "1e-400",
    "nan",
    "0.5",
    "64",
    "choice",
    "randint",
    "betas",
    "lion",
    "space",
]


@pytest.mark.parametrize("seed", range(4))
def test_any_input_gives_a_valid_space_or_a_located_message(read, tmp_path, seed):
    chance, accepted = random.Random(seed), 0
    sources = [
        HEAD + BRANCHED,
        *(re.sub("#.*", "", path.read_text("utf-8")) for path in sorted(BUNDLED.glob("*.yaml"))),
    ]
    for _ in range(150):
        tokens = re.findall(r"[\w.-]+|\W", chance.choice(sources))
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(tokens))
            tokens[at : at + chance.randint(0, 1)] = [chance.choice(PIECES + tokens)]
        try:
            file = read("".join(tokens))
        except InputError as error:
            place = re.escape(str(tmp_path / "sweep.yaml"))
            assert all(re.match(rf"{place}:\d+: ", problem.message) for problem in error.problems), error
            continue
        accepted += 1
        for quantile in (0, chance.random(), 1 - 1e-12):
            values = draw(file.space, lambda _, dimension, quantile=quantile: dimension.at(quantile))
            assert locate(file.space, Recipe(**file.train.model_dump() | values).model_dump()) is not None
        assert all(each.low < each.high for _, each in dimensions(file.space) if isinstance(each, Range))
    assert accepted > 5


def test_the_reference_lists_every_key_with_its_default():
    text = (ROOT / "docs" / "sweep-file.md").read_text("utf-8")
    for title, section in {"Top level": Header, **{f"`{name}`": section for name, section in SECTIONS.items()}}.items():
        table = text.split(f"\n## {title}\n")[1].split("\n## ")[0]
        documented = dict(re.findall(r"^\| `(\w+)` \| (.*?) ?\|", table, re.MULTILINE))
        assert documented.keys() - {"betas"} == section.model_fields.keys()
        for key, field in section.model_fields.items():
            if not field.is_required() and field.default not in (None, []):
                assert documented[key] == f"`{shown(field.default)}`", key
