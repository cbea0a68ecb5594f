"""Real Ray clusters on loopback, which end with the block that started them."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider

from tests.support import SHORT_TEMP
from tests.support.processes import end, free_port, wait_until

# `ray start --address` refuses to run while Ray is held to loopback, so Ray's own test cluster adds the second node.
TWO_NODES = """
from ray.cluster_utils import Cluster

cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
second = cluster.add_node(num_cpus=1)
print(cluster.address, flush=True)
while True:
    is_replaced = input()
    cluster.remove_node(second, allow_graceful=False)
    second = is_replaced and cluster.add_node(num_cpus=1)
"""


class Cluster(contextlib.ExitStack):
    def __init__(self, home):
        super().__init__()
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.home, self.dashboard = home, free_port()
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory(dir=SHORT_TEMP)))
        self.environment = os.environ | {
            "HOME": str(home),
            "USERPROFILE": str(home),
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

    def start_autoscaling(self, worker, most, version=2, idle_seconds=6):
        """Ray's own test provider, with a head of one CPU and no workers yet. Returns the address.

        Its `AutoscalingCluster` isn't used, since that stops every Ray on the machine.
        """
        address = f"127.0.0.1:{(port := free_port())}"
        types = {"ray.head.default": ({"CPU": 1}, 0), "worker": (worker | {"object_store_memory": 10**8}, most)}
        config = {
            "cluster_name": "test",
            "max_workers": most,
            "provider": {
                "type": "external",
                "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider",
                "gcs_address": address,
                "head_node_id": FAKE_HEAD_NODE_ID,
            }
            | dict.fromkeys(
                ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check", "launch_multiple"), True
            ),
            "available_node_types": {
                name: {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": count}
                for name, (resources, count) in types.items()
            },
            "head_node_type": "ray.head.default",
            "idle_timeout_minutes": idle_seconds / 60,
            "upscaling_speed": 10,
            "auth": {},
            "docker": {},
            "file_mounts": {},
        }
        lists = "cluster_synced_files initialization_commands setup_commands head_setup_commands worker_setup_commands"
        config |= {name: [] for name in [*lists.split(), "head_start_ray_commands", "worker_start_ray_commands"]}
        (path := self.home / "autoscaling.yaml").write_text(json.dumps(config))
        self.environment |= {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        ids = dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), FAKE_HEAD_NODE_ID)
        self.start_head(
            f"--autoscaling-config={path}",
            "--num-cpus=1",
            "--include-dashboard=false",
            port=port,
            variables=ids | {"RAY_enable_autoscaler_v2": str(int(version == 2))},
        )
        return address

    def start_head(self, *flags, port=None, variables=None):
        """As the README does, but on ports of its own."""
        ports = {
            "port": port or free_port(),
            "dashboard-port": self.dashboard,
            "ray-client-server-port": free_port(),
            "dashboard-agent-listen-port": free_port(),
        }
        command = ["ray", "start", "--head", "--block", "--disable-usage-stats", "--object-store-memory=200000000"]
        log = self.home / "head.log"
        with log.open("w") as output:
            head = self._start(
                [*command, *flags, *(f"--{name}={each}" for name, each in ports.items())],
                variables,
                stdout=output,
                stderr=output,
            )
        wait_until(lambda: "Ray runtime started" in log.read_text() or head.poll() is not None)
        assert head.poll() is None, log.read_text()

    def start_two_nodes(self, replaced=False):
        """Returns the address, and a function that kills the second node."""
        self.nodes = self._start(
            [sys.executable, "-c", TWO_NODES], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        address = self.nodes.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        return address, lambda: print("yes" * replaced, file=self.nodes.stdin, flush=True)

    def _start(self, command, variables=None, **options):
        process = subprocess.Popen(command, env=self.environment | (variables or {}), **options)
        self.callback(end, process)
        return process
