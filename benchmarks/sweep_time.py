"""A 24-trial sweep beside two ways of writing it by hand: python -m benchmarks.sweep_time DIR [ROUNDS [RIVAL...]]

All sides run the same recipes, the same training code and the same stopping rule. A shared machine's speed drifts, so
they take turns. DIR keeps each result, so an interrupted benchmark repeats only the side that it was in.
"""

import json
import re
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from search.store.files import Store
from search.store.results import Results

RIVALS = ("reused_trainable", "trainer_per_trial")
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


def by_hand(rival, root):
    subprocess.run([sys.executable, "-m", f"benchmarks.{rival}", root / "warm", root / rival, *SETTINGS], check=True)


def timed(root, name, side):
    if not (stored := root / f"{name}.json").exists():
        shutil.rmtree(root / name, ignore_errors=True)
        started = time.perf_counter()
        side(root)
        stored.write_text(json.dumps(time.perf_counter() - started))
    return json.loads(stored.read_text())


def one_round(root, rivals):
    root.mkdir(parents=True, exist_ok=True)
    warm = timed(root, "warm", warm_slots)
    records = Results.open(Store(root / "warm" / "digits")).records.values()
    log = (root / "warm.log").read_text()
    events = [
        (int(h) * 3600 + int(m) * 60 + int(s), int(trial))
        for h, m, s, trial in re.findall(r"\[(\d+):(\d+):(\d+)[^]]*\] trial (\d+)", log)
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
    for rival in rivals:
        seconds = timed(root, rival, partial(by_hand, rival))
        print(f"{rival}: {seconds:.0f} s, which is {seconds / warm:.2f} times ours", flush=True)


if __name__ == "__main__":
    for number in range(int(sys.argv[2]) if sys.argv[2:] else 3):
        one_round(Path(sys.argv[1]).resolve() / f"round-{number}", sys.argv[3:] or RIVALS)
