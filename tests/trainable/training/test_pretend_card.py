"""The GPU's path, without a GPU."""

import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.pretend_card import why_not


@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.skipif(bool(why_not()), reason=str(why_not()))
def test_each_method_and_way_of_quantising_runs_on_it():
    """The other families take minutes more: `make pretend-card` runs them all."""
    chosen = "refuses or offloaded or turns or [sd] or sdxl or sd3 or [flux] or z_image or sd-velocity"
    tests = ["pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "tests/trainable/training/on_the_pretend_card.py"]
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.pretend_card", *tests, "-k", chosen],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
