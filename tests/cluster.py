"""Real Ray nodes on this machine, which end with the block that started them."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import end, free_port, wait_until


class Cluster(contextlib.ExitStack):
    def __init__(self, home):
        super().__init__()
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.home, self.port, self.dashboard = home, free_port(), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.scratch = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp"))
        )  # sockets need short paths
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.environment = os.environ | {
            "HOME": str(home),
            "PATH": path,
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{self.dashboard}",
        }
        self.ray("get-auth-token", "--generate")

    def ray(self, *arguments, **options):
        done = subprocess.run(
            ["ray", *arguments], env=self.environment, capture_output=True, text=True, timeout=400, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def head(self, cpus, jobs=False):
        ports = [f"--port={self.port}", f"--dashboard-port={self.dashboard}", f"--ray-client-server-port={free_port()}"]
        return self._node(cpus, "--head", *ports, f"--include-dashboard={jobs}", f"--temp-dir={self.scratch}")

    def node(self, cpus):
        return self._node(cpus, f"--address={self.address}", environment={"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"})

    def _node(self, cpus, *arguments, environment=None):
        log = self.home / f"node-{free_port()}.log"
        command = [
            "ray",
            "start",
            "--block",
            "--disable-usage-stats",
            "--node-ip-address=127.0.0.1",
            f"--num-cpus={cpus}",
            "--object-store-memory=200000000",
        ]
        command += [
            f"--dashboard-agent-listen-port={free_port()}",
            "--min-worker-port=0",
            "--max-worker-port=0",
            *arguments,
        ]
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                env=self.environment | {"PYTHONUNBUFFERED": "1"} | (environment or {}),
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self.callback(end, process)
        wait_until(lambda: "Ray runtime started" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process
