"""How long the demo takes to reach its first optimizer step, and how many processes it has by then.

python -m benchmarks.start_up [CHECKOUT...]    three turns each, in alternation; the default is this checkout
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from tests.support import ROOT
from tests.support.isolation import isolate
from tests.support.processes import end, wait_until

TURNS = 3
# Python runs this in each process that it starts, so the step is seen in the same way in any version of diffsweep.
MARK_THE_FIRST_STEP = """
import pathlib, sys, threading, time

def watch():
    while not hasattr(sys.modules.get("torch.optim"), "AdamW"):
        time.sleep(0.5)
    from torch.optim.optimizer import register_optimizer_step_post_hook
    register_optimizer_step_post_hook(lambda *_: pathlib.Path(__file__).with_name("stepped").touch())

threading.Thread(target=watch, daemon=True).start()
"""


def start_up(checkout, *flags):
    """The seconds until the first step, and the name and CPU seconds of each process at that moment."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "sitecustomize.py").write_text(MARK_THE_FIRST_STEP)
        environment = os.environ | {"PYTHONPATH": f"{checkout}{os.pathsep}{scratch}"}
        command, started = [sys.executable, "-m", "search", "run", "cat", *flags], time.time()
        driver = subprocess.Popen(command, cwd=scratch, env=environment, stdout=subprocess.DEVNULL)
        try:
            wait_until(Path(scratch, "stepped").exists)
            seconds, processes = time.time() - started, []
            for process in [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    name = Path(process.cmdline()[0]).name
                    processes.append((name, process.create_time() - started, sum(process.cpu_times()[:2])))
            driver.send_signal(signal.SIGINT)
            driver.wait(60)
        finally:
            end(driver)
    return seconds, processes


def main(checkouts):
    times = {checkout: [] for checkout in checkouts}
    for _ in range(TURNS):
        for checkout in checkouts:
            seconds, processes = start_up(checkout)
            times[checkout].append(seconds)
            work = sum(cpu_seconds for _, _, cpu_seconds in processes)
            print(f"{checkout}: {seconds:.1f} s, {len(processes)} processes, {work:.0f} CPU-seconds", flush=True)
    for checkout in checkouts:
        print(f"{checkout}: median {median(times[checkout]):.1f} s")


if __name__ == "__main__":
    isolate()
    main([Path(name).resolve() for name in sys.argv[1:]] or [ROOT])
