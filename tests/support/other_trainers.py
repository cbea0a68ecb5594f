"""A judge that needs no model, for the samples of `scripted_trainer.py` and of runs that a test writes itself."""

import json
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import psutil

SUPPORT = Path(__file__).parent
PROMPTS = ["a sks toy on a beach", "a sks toy in snow"]
BRIGHTNESS = """
import numpy as np

def rate(pictures, prompts, training_images):
    return np.array(pictures).mean((1, 2, 3)) / 255
"""
FLAGS = "--output {output} --steps {steps} --save_every {save_every} --prompts {prompts} --rate {learning_rate}"


def by_brightness(folder, monkeypatch):
    """The `search.objective` under which the brightest samples win."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    name = f"bright_{abs(hash(folder))}"  # so that no test has another's module
    (folder / f"{name}.py").write_text(BRIGHTNESS)
    return f"{name}:rate"


def scripted_command(folder, flags=FLAGS):
    words = [sys.executable, str(SUPPORT / "scripted_trainer.py"), "--notes", str(folder / "notes.jsonl")]
    return f"{shlex.join(words)} {flags}"


def launches(folder):
    """What each start of the scripted trainer noted."""
    notes = folder / "notes.jsonl"
    return [json.loads(line) for line in notes.read_text().splitlines()] if notes.exists() else []


def processes_of(notes):
    """Those of these launches that are still there."""
    found = []
    for number in (number for note in notes for number in note["processes"]):
        with suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(number))
    return found
