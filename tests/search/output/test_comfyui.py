"""Our exports in ComfyUI's own code, where COMFYUI names a checkout whose requirements are installed."""

import os
import subprocess
import sys

import pytest

from tests.support.comfyui_check import TWINS


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("COMFYUI"), reason="COMFYUI names no checkout")
def test_comfyui_merges_each_export_to_the_adapters_own_values():
    command = [sys.executable, "-m", "tests.support.comfyui_check", os.environ["COMFYUI"]]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    assert all(f"{family}: equal" in ended.stdout for family in TWINS)
