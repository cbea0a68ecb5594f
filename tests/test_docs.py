"""The commands and sweep files in the docs, on tiny models and short budgets, and the schema that editors read."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import transformers
from PIL import Image
from ray.scripts.scripts import cli as ray_commands
from ruamel.yaml import YAML

from search.sweep_file.reader import BUNDLED
from tests.support import ROOT, tiny, tiny_video
from tests.support.in_process import searching_here
from tests.support.rankings import write_checkpoints
from tests.support.trainer_layouts import Kohya

PAGES = {path.name: path for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *(ROOT / "docs").glob("*.md")]}
SCHEMA = jsonschema.Draft7Validator(json.loads((BUNDLED / "sweep.schema.json").read_text(encoding="utf-8")))
TINY = {
    "Wan-AI/Wan2.1-T2V-14B-Diffusers": "wan",
    "stabilityai/stable-diffusion-xl-base-1.0": "sdxl",
    "black-forest-labs/FLUX.1-dev": "flux",
}
SHORT = {
    "search.trials": 2,
    "search.max_images": 8,
    "search.min_images": 4,
    "search.validate_every": 4,
    "search.noise_levels": 1,
    "search.confirm_seeds": 1,
    "space.batch_size": "",
    "train.batch_size": 2,
    "train.mixed_precision": "no",
    "data.resolution": 16,
    "samples.count": 4,
    "samples.steps": 1,
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def as_documented(cli, model, empty_store, tmp_path, monkeypatch):
    """Runs diffsweep's arguments in a folder that has the docs' files. Trials run in this process."""
    monkeypatch.setattr("search.runner.ray.start.ray_runner", lambda *_: searching_here)
    monkeypatch.setattr("search.output.mlflow.ui.serve_ui", lambda *_: None)  # these never return
    monkeypatch.setattr("search.tools.pick.server.serve_the_vote", lambda *_: None)
    (tmp_path / "results").mkdir()
    shutil.copy(empty_store, tmp_path / "results")
    tiny.pictures(tmp_path / "photos")
    tiny_video.clips(tmp_path / "clips", 3, frames=5)
    write_checkpoints(tmp_path / "checkpoints", 2, inputs=32)
    shutil.copy(next((ROOT / "tests/fixtures/loss-logs").iterdir()), "log.csv")
    recipe = {"pretrained_model_name_or_path": str(model("sd")), "train_data_dir": "dog", "learning_rate": 1e-3}
    recipe |= {"network_module": "networks.lora", "resolution": "512", "max_train_steps": 4}
    (tmp_path / "dog.toml").write_text("".join(f"{key} = {value!r}\n" for key, value in recipe.items()))
    tiny.pictures(tmp_path / "dog" / "1_sks dog")
    short = SHORT | {"samples.likeness_model": tiny.dino(tmp_path / "dino")}

    def run(command, *arguments, **changes):
        arguments = [model(TINY[each]) if each in TINY else each for each in arguments]
        arguments = ["results" if str(each).startswith(("s3://", "/shared")) else each for each in arguments]
        if command in ("check", "run", "train", "rank", "watch", "find-lr"):
            if arguments[0] == "photos.yaml" and not (tmp_path / "photos.yaml").exists():
                cli("init", model("ddpm"), "photos")
            arguments += [f"--set={key}={value}" for key, value in (short | changes).items()]
        return cli(command, *arguments)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")])
def test_every_command(page, as_documented):
    commands = "".join(blocks(page, "sh")).replace("\\\n", "")
    if page == "using.md":  # which starts from a finished sweep, and another LoRA
        as_documented("init", "stabilityai/stable-diffusion-xl-base-1.0", "photos", "--prompt", "a photo of sks dog")
        as_documented("run", "photos.yaml", **{"search.trials": 3, "search.scheduler": "none"})
        kept_images = re.search(
            r"from (\d+) images", as_documented("export", "photos", "--output", "ink-style.safetensors")
        )[1]
        commands = commands.replace("--at 1072", f"--at {kept_images}")
    if page == "watching.md":  # which starts from a trainer's run
        Path("prompts.txt").write_text("sks dog on a beach\n")
        Path("dog.toml").write_text(Path("dog.toml").read_text() + "sample_prompts = 'prompts.txt'\n")
        run = Kohya("output")
        for step in (0, 10):
            run.draw(step, [Image.new("RGB", (16, 16), (step, 0, 0))])
        run.save(10, {"weights": np.ones(1)}, is_final=True)
    for line in commands.splitlines():
        subprocess.run(["bash", "-n", "-c", line], check=True)
        program, *words = shlex.split(line.removeprefix("nohup ").partition(" > ")[0], comments=True) or [None]
        if program == "diffsweep":
            as_documented(*words)
        elif program == "ray":  # test_faults.py starts a head and submits a job for real
            command = ray_commands
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            entrypoint = command.make_context("ray", words).params.get("entrypoint")
            if entrypoint:
                assert entrypoint[:3] == ("python", "-m", "search")
                as_documented(*entrypoint[3:])
        elif program == "make":
            subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)
        elif program == "pip":
            subprocess.run([sys.executable, "-m", "pip", *words, "--help"], check=True, capture_output=True)
        else:
            assert program in (None, "cp", "export", "source", "test"), line


SWEEPS = [(page, text) for page in PAGES for text in blocks(page, "yaml") if not text.startswith("pip:")]


@pytest.mark.slow
@pytest.mark.parametrize(("page", "text"), SWEEPS, ids=[page for page, _ in SWEEPS])
def test_every_sweep_file(page, text, as_documented, model, tmp_path):
    sweep = {"model": "a hub name", "data": {"path": "photos"}} | YAML(typ="safe").load(text)
    SCHEMA.validate(sweep)
    sweep["model"] = str(model(TINY.get(sweep.pop("base_model", sweep["model"]), "sd")))
    sweep["data"].setdefault("prompt", "a toy")
    if "model" in sweep.get("samples", {}):
        sweep["samples"]["model"] = sweep["model"]
    if "image_encoder" in sweep:
        sweep["image_encoder"] = str(tiny.image_encoder(tmp_path / "e", transformers.CLIPVisionModelWithProjection))
    tiny.pictures(tmp_path / "close-ups", seed=1)
    shutil.make_archive("sketches", "zip", tiny.pictures(tmp_path / "drawn", seed=2))
    (tmp_path / "sweep.yaml").write_text(json.dumps(sweep))
    sizes = {"data.resolution": 32, "data.lower_resolutions": [16]} if "lower_resolutions" in sweep["data"] else {}
    assert "trial 0 completed" in as_documented("train", "sweep.yaml", **sizes)


@pytest.mark.parametrize("page", PAGES)
def test_links_and_benchmarks_exist(page):
    text = PAGES[page].read_text(encoding="utf-8")
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text):
        target = PAGES[page].parent / (file or page)
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    assert [name for name in re.findall(r"python -m ([\w.]+)", text) if not find_spec(name)] == []


def test_the_schema_is_current_and_knows_the_bundled_files_and_a_mistake():
    assert runpy.run_path(ROOT / "docs" / "make_schema.py")["schema"]() == SCHEMA.schema, "Run `make schema`."
    for path in BUNDLED.glob("*.yaml"):
        SCHEMA.validate(sweep := YAML(typ="safe").load(path))
    mistakes = [{"train": {"lr": 1}}, {"train": {"lora_rank": 0}}, {"space": {"optimizer": ["adam"]}}]
    mistakes += [{"space": {"quantize": ["fp8"]}}, {"space": {"learning_rate": {"loguniform": [1]}}}]
    assert [each for each in mistakes if SCHEMA.is_valid(sweep | each)] == []


def test_init_and_import_point_editors_to_the_schema(as_documented, tmp_path):
    as_documented("init", "builtin:toybox", "photos", "--output", "a.yaml")
    as_documented("import", "dog.toml", "--output", "b.yaml")
    for text in ((tmp_path / name).read_text() for name in ("a.yaml", "b.yaml")):
        schema = tmp_path / re.match(r"# yaml-language-server: \$schema=(.*)", text)[1]
        jsonschema.validate(YAML(typ="safe").load(text), json.loads(schema.read_text()))


def test_the_version_is_printed(cli):
    newest = re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"), re.MULTILINE)[1]
    assert cli("--version") == f"diffsweep {newest}\n"
