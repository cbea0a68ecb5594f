"""The GPU's path, without a GPU."""

import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.pretend_card import why_not


@pytest.mark.slow
@pytest.mark.skipif(bool(why_not()), reason=str(why_not()))
def test_every_family_and_method_runs_on_it():
    tests = ["pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "tests/trainable/training/on_the_pretend_card.py"]
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.pretend_card", *tests], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
