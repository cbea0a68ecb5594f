"""`make gpu`: all that needs a GPU, the most important first, inside ten minutes.

python -m benchmarks.on_a_card [DIR] [--pretend]

Each step's output goes to a file in DIR as it comes, and its outcome to summary.txt. With --pretend, the tests run on
the pretend card, and the rest on the CPU at toy size.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.support import ROOT
from tests.support.isolation import isolate
from tests.support.processes import end

SECONDS, SECONDS_TO_STOP = 560, 10
NO_TESTS_RAN = 5
TESTS = [
    "tests/trainable/methods/test_bypass.py::test_its_losses_and_gradients_are_pefts",
    "tests/trainable/optim/test_lion.py::test_the_kernel_equals_the_reference_on_a_gpu",
    "tests/trainable/training/test_on_a_gpu.py",
]
NAME_THE_CARD = "import torch; print(torch.cuda.get_device_properties(0), torch.__version__, torch.version.cuda)"


class Step(NamedTuple):
    name: str
    command: list[str]
    most_seconds: float
    good_statuses: tuple[int, ...] = (0,)


def steps_for(folder, pretend):
    python = [sys.executable, "-m"]
    pytest = [*python, *(["tests.support.pretend_card"] if pretend else []), "pytest", "-v", "--tb=short"]
    pytest += ["-o", f"cache_dir={folder / 'pytest'}"]
    # The pretend card is in one process only, and has no Triton.
    tests = [*TESTS, *(["-k", "not kernel"] if pretend else ["-n", str(min(8, os.cpu_count()))])]
    failed = [*TESTS, "--last-failed", "--last-failed-no-failures", "none", "-p", "tests.support.no_cudnn_attention"]
    return [
        Step("tests", [*pytest, *tests], 170),
        Step("failures-without-cudnn", [*pytest, *failed], 40, good_statuses=(0, NO_TESTS_RAN)),
        Step("sweep-with-a-fault", [*python, "benchmarks.sweep_with_a_fault"], 150),
        Step("speed", [*python, "benchmarks.gpu", *(["--toy"] if pretend else [])], 200),
        Step("demo", [*python, "search", "run", "spaces/demo.yaml", "--results", str(folder / "results")], 150),
        *([] if pretend else [Step("memory", [*python, "benchmarks.memory", "sdxl", "flux-offloaded"], 150)]),
    ]


def run_steps(steps, folder, seconds):
    """Runs each step that there is time for, whatever became of the others. Returns whether all passed."""
    deadline, outcomes = time.monotonic() + seconds, []
    for step in steps:
        started = time.monotonic()
        limit = min(step.most_seconds, deadline - started)
        outcomes.append(run_step(step, folder, limit) if limit > 0 else "skipped")
        with (folder / "summary.txt").open("a") as summary:
            for stream in (summary, sys.stdout):
                print(f"{step.name}: {outcomes[-1]} after {time.monotonic() - started:.0f} s", file=stream, flush=True)
    return set(outcomes) == {"passed"}


def run_step(step, folder, seconds):
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with (folder / f"{step.name}.txt").open("w") as log:
        process = subprocess.Popen(step.command, cwd=ROOT, env=environment, stdout=log, stderr=subprocess.STDOUT)
    try:
        return "passed" if process.wait(seconds) in step.good_statuses else "failed"
    except subprocess.TimeoutExpired:
        if sys.platform != "win32":  # where no one process can be sent Ctrl-C
            process.send_signal(signal.SIGINT)  # on which pytest still explains its failures
            with suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_TO_STOP)
        return "stopped"
    finally:
        end(process)


if __name__ == "__main__":
    isolate()
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", nargs="?", type=Path, default=Path("results", time.strftime("gpu-%Y%m%d-%H%M%S")))
    parser.add_argument("--pretend", action="store_true")
    given = parser.parse_args()
    folder = given.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if not given.pretend and not run_steps([Step("card", [sys.executable, "-c", NAME_THE_CARD], 30)], folder, 30):
        sys.exit(f"torch finds no GPU, as {folder / 'card.txt'} shows. --pretend runs without one.")
    has_passed = run_steps(steps_for(folder, given.pretend), folder, SECONDS)
    print(f"Each step's output is in {folder}.")
    sys.exit(not has_passed)
