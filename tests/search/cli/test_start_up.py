"""How a command starts and ends."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "too_slow"),
    [("search.cli", "torch ray mlflow pydantic numpy"), ("search.driver", "torch ray mlflow matplotlib")],
)
def test_start_up_imports_stay_light(module, too_slow):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True
    ).split()
    assert not set(loaded) & set(too_slow.split())


@pytest.mark.slow
@pytest.mark.parametrize("command", ["check", "train"])
def test_a_command_that_succeeds_ends_quietly(sweep_file, tmp_path, command):
    done = subprocess.run(
        [sys.executable, "-m", "search", command, sweep_file()], capture_output=True, text=True, cwd=tmp_path
    )
    assert (done.returncode, done.stderr) == (0, "")
