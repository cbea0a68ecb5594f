"""Real Ray clusters on loopback, which end with the block that started them."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.processes import end, free_port, wait_until

# `ray start --address` refuses to run while Ray is held to loopback, so Ray's own test cluster adds the second node.
TWO_NODES = """
from ray.cluster_utils import Cluster

cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
second = cluster.add_node(num_cpus=1)
print(cluster.address, flush=True)
input()
cluster.remove_node(second, allow_graceful=False)
input()
"""


class Cluster(contextlib.ExitStack):
    def __init__(self, home):
        super().__init__()
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.home, self.dashboard = home, free_port()
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))  # sockets need short paths
        self.environment = os.environ | {
            "HOME": str(home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
            "RAY_TMPDIR": str(self.scratch),
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{self.dashboard}",
        }
        self.ray("get-auth-token", "--generate")

    def ray(self, *arguments, **options):
        done = subprocess.run(
            ["ray", *arguments], env=self.environment, capture_output=True, text=True, timeout=400, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start_head(self):
        """As the README does, but on ports of its own."""
        ports = {
            "port": free_port(),
            "dashboard-port": self.dashboard,
            "ray-client-server-port": free_port(),
            "dashboard-agent-listen-port": free_port(),
        }
        command = ["ray", "start", "--head", "--block", "--disable-usage-stats", "--object-store-memory=200000000"]
        log = self.home / "head.log"
        with log.open("w") as output:
            head = self._start(
                [*command, *(f"--{name}={port}" for name, port in ports.items())], stdout=output, stderr=output
            )
        wait_until(lambda: "Ray runtime started" in log.read_text() or head.poll() is not None)
        assert head.poll() is None, log.read_text()

    def start_two_nodes(self):
        """Returns the address, and a function that kills the second node."""
        nodes = self._start([sys.executable, "-c", TWO_NODES], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        address = nodes.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        return address, lambda: print(file=nodes.stdin, flush=True)

    def _start(self, command, **options):
        process = subprocess.Popen(command, env=self.environment, **options)
        self.callback(end, process)
        return process
