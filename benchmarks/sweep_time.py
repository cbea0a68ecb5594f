"""A 24-trial sweep beside Ray's documented pattern, a TorchTrainer per trial: python -m benchmarks.sweep_time DIR

Both sides run the same recipes, the same training code and the same stopping rule. A shared machine's speed drifts, so
they take turns, for several rounds. DIR keeps each result, so an interrupted benchmark repeats only the side that it
was in.
"""

import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from search.store.files import Store
from search.store.records import Results

ROUNDS = 3
SETTINGS = ["search.trials=24", "samples.count=0"]


def warm_slots(root):
    command = [
        sys.executable,
        "-m",
        "search",
        "run",
        "digits",
        "--results",
        root / "warm",
        *(f"--set={each}" for each in SETTINGS),
    ]
    (root / "warm.log").write_text(subprocess.check_output(command, text=True))


def trainer_per_trial(root):
    subprocess.run(
        [sys.executable, "-m", "benchmarks.trainer_per_trial", root / "warm", root / "cold", *SETTINGS], check=True
    )


def timed(root, name, side):
    if not (stored := root / f"{name}.json").exists():
        shutil.rmtree(root / name, ignore_errors=True)
        started = time.perf_counter()
        side(root)
        stored.write_text(json.dumps(time.perf_counter() - started))
    return json.loads(stored.read_text())


def one_round(root):
    root.mkdir(parents=True, exist_ok=True)
    warm = timed(root, "warm", warm_slots)
    records = Results.open(Store(root / "warm" / "digits")).records.values()
    log = (root / "warm.log").read_text()
    events = [
        (int(h) * 3600 + int(m) * 60 + int(s), int(trial))
        for h, m, s, trial in re.findall(r"\[(\d+):(\d+):(\d+)\] trial (\d+)", log)
    ]
    # From the end of each slot's first trial, which also measures the base model, to the end of its last.
    slots = int(re.search(r"Trials run (\d+) at", log)[1])
    steady = [record for record in records if record.trial >= slots]
    ends = {trial: second for second, trial in events}
    last_ends = sorted(ends.values())[-slots:]
    slot_seconds = sum(last_ends) - sum(ends[trial] for trial in range(slots))
    busy, validating = sum(each.seconds for each in steady), sum(each.validation_seconds for each in steady)
    print(f"warm slots: {warm:.0f} s, {sum(each.images_seen for each in records)} images")
    print(
        f"after its first trial, a slot trains or validates {busy / slot_seconds:.1%} of the time, "
        f"and validates {validating / slot_seconds:.1%}",
        flush=True,
    )
    cold = timed(root, "cold", trainer_per_trial)
    print(f"a trainer per trial: {cold:.0f} s; ratio {cold / warm:.2f}", flush=True)
    return cold / warm


if __name__ == "__main__":
    ratios = [one_round(Path(sys.argv[1]).resolve() / f"round-{n}") for n in range(ROUNDS)]
    print(f"median ratio {median(ratios):.2f}")
