"""Starting `diffsweep run` as a process, waiting for things, and ending what was started."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import time

import psutil

RELAY = "Relay|_Inner"  # while it serves a call, it has the name of tune.with_parameters' class


def start(path, *arguments, **options):
    command = [sys.executable, "-m", "search", "run", str(path), "--results", str(path.parent / "results"), *arguments]
    with path.with_suffix(".log").open("w") as log:
        return subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT, cwd=path.parent, **options)


def wait_for_exit(process, path, status=0):
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):  # so that the log of a hang is shown too
            process.wait(400)
        assert process.returncode == status, path.with_suffix(".log").read_text()
    finally:
        end(process)
    return path.with_suffix(".log").read_text()


def run(path, *arguments, **options):
    return wait_for_exit(start(path, *arguments, **options), path)


def end(process):
    """Ends a process that we started, and all that it started."""
    if process.poll() is None:
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


def actors(process, name):
    """The Ray actors of this class among what a process of ours has started."""
    found = []
    for each in psutil.Process(process.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [each] * bool(re.search(f"ray::({name})", "".join(each.cmdline())))
    return found


def survivors(processes, seconds=30):
    def alive():
        with contextlib.suppress(psutil.NoSuchProcess):
            return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
        return alive()

    deadline = time.monotonic() + seconds
    while alive() and time.monotonic() < deadline:
        time.sleep(0.2)
    return alive()


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class MlflowServer:
    """It can be stopped and started again, at one address."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.port = folder, free_port()
        self.uri = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        store = [
            "--backend-store-uri",
            f"sqlite:///{self.folder}/mlflow.db",
            "--artifacts-destination",
            self.folder / "served",
        ]
        command = [
            sys.executable,
            "-m",
            "mlflow",
            "server",
            "--host",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--workers",
            "1",
        ]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self.process = subprocess.Popen(
            [*command, *store], env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        wait_until(lambda: listening(self.port))
        return self

    def __exit__(self, *_):
        end(self.process)
