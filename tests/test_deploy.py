"""The Dockerfile and the RayJob, as far as they can be checked without Docker or Kubernetes."""

import re
import shlex
from importlib.metadata import version

from ruamel.yaml import YAML
from typer.main import get_command

from search.cli.commands import app
from tests.support import ROOT


def test_the_image_is_given_all_that_the_wheel_is_built_from():
    copied = {
        name
        for line in re.findall("COPY (.*) /", (ROOT / "deploy" / "Dockerfile").read_text())
        for name in line.split()
    }
    assert {"pyproject.toml", "README.md", "search", "trainable", "spaces"} <= copied
    assert all((ROOT / name).exists() for name in copied)


def test_the_job_names_our_ray_and_a_command_that_parses():
    job = YAML(typ="safe").load(ROOT / "deploy" / "rayjob.yaml")["spec"]
    _, command, *arguments = shlex.split(job["entrypoint"])
    assert get_command(app).commands[command].make_context(command, arguments).params["space"].startswith("s3://")
    assert job["rayClusterSpec"]["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
