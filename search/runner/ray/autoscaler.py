"""Whether a cluster has an autoscaler, and whether that has GPUs, which only asking for one can show."""

import time
from collections.abc import Callable

import ray

from search.runner.ray.internals.core import (
    first_autoscalers_report,
    has_the_second_autoscaler,
    second_autoscalers_state,
)
from search.runner.ray.layout import live_resources
from trainable.errors import SweepError

_ANSWER_SECONDS = 20  # it looks at what is wanted every five


def has_autoscaler(may_be_starting: bool) -> bool:
    """Whether the cluster has an autoscaler. If it may have only just started, its first report is waited for."""
    if has_the_second_autoscaler():
        return True
    deadline = time.monotonic() + _ANSWER_SECONDS / 2
    while may_be_starting and not first_autoscalers_report() and time.monotonic() < deadline:
        time.sleep(0.5)
    # A cluster without one has a stand-in, which names a type after each node, or has no report at all.
    kinds = first_autoscalers_report().get("node_type_mapping") or {}
    return any(kind != f"node_{node}" for node, kind in kinds.items())


def wait_for_any_gpu(patience: float, say: Callable[[str], None]) -> None:
    """Returns once a GPU is up, or the autoscaler has launched nothing for a while."""
    say("No GPU is up. Asking the autoscaler for one, and waiting for its answer.")
    request, asked = ray.util.placement_group([{"GPU": 1}]), time.monotonic()
    last_busy = asked
    try:
        while not any(node.get("GPU") for node in live_resources()) and time.monotonic() - last_busy < _ANSWER_SECONDS:
            if time.monotonic() - asked > patience:
                remedy = "Raise resources.stall_minutes to wait longer, or set resources.gpus_per_worker to 0."
                raise SweepError(f"The autoscaler brought no GPU in {patience / 60:.0f} minutes. {remedy}")
            if _is_launching():
                last_busy = time.monotonic()
            time.sleep(0.5)
    finally:
        ray.util.remove_placement_group(request)


def _is_launching() -> bool:
    """Whether the autoscaler is starting a node, or retrying one that the cloud had no room for."""
    state = second_autoscalers_state()
    report = first_autoscalers_report()
    kinds = (report.get("node_availability_summary") or {}).get("node_availabilities", {}).values()
    is_starting = [report.get("pending_launches"), report.get("pending_nodes"), state.pending_instance_requests]
    is_retrying = [state.failed_instance_requests, *(not kind["is_available"] for kind in kinds)]
    return any([*is_starting, state.pending_instances, *is_retrying])
