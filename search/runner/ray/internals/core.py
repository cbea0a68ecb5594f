"""What Ray's core has no public call for: a quiet private instance, and the state of a cluster's autoscaler."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ray._private import ray_constants
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.experimental.internal_kv import _internal_kv_get, internal_kv_get_gcs_client

from search.runner.ray.environment import variables
from trainable.overriding import overridden

# A private Ray has no autoscaler, no dashboard and no logs to forward, but `ray.init` starts a process for each.
_UNUSED_PROCESSES = ("start_monitor", "start_api_server", "start_log_monitor")


@contextmanager
def on_loopback_with(settings: dict[str, str]) -> Iterator[None]:
    """Inside it, this process stays on loopback and has these variables, though Ray read its own when imported."""
    try:
        with variables(settings), overridden(ray_constants, "ENABLE_RAY_CLUSTER", False):
            _read_the_environment_again()
            yield
    finally:
        _read_the_environment_again()


def _read_the_environment_again() -> None:
    Config.initialize("")  # first, or a thread that is still ending would look for a token that is gone
    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def without_unused_processes() -> Iterator[None]:
    """Inside it, `ray.init` starts only what a private Ray needs."""
    with ExitStack() as skipped:
        for start_a_process in _UNUSED_PROCESSES:
            skipped.enter_context(overridden(Node, start_a_process, lambda *_, **__: None))
        yield


def has_the_second_autoscaler() -> bool:
    """Whether the cluster runs the second version of Ray's autoscaler."""
    return bool(is_autoscaler_v2(fetch_from_server=True))


def second_autoscalers_state() -> Any:
    """The instances that the second version of Ray's autoscaler is starting, or has failed to."""
    return GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status()).autoscaling_state


def first_autoscalers_report() -> dict[str, Any]:
    """What the first version of Ray's autoscaler last said of the cluster, if anything."""
    status = json.loads(_internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS) or "{}")
    return dict(status.get("autoscaler_report") or {})
