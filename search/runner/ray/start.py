"""The way in. Ray is imported only once there is work for it: a finished sweep, or a mistake, shouldn't wait."""

from contextlib import AbstractContextManager

from search.planning.ray_job import in_job
from search.runner.interface import Runner, StartRunner
from search.runner.ray.own_parts import OwnParts
from search.runner.sweep import Sweep
from trainable.errors import InputError, redact


def ray_runner(address: str | None, own: OwnParts) -> StartRunner:
    """A way to start the runner on Ray: on the cluster at this address, on a Ray job's, or else on one of its own."""
    if (address or "").startswith(("ray://", "http")):
        remedy = "Submit it there with `ray job submit`, or give the head's own address, like 10.0.0.1:6379."
        raise InputError(
            redact(f"A sweep's driver must run on a node of the cluster, which {address} doesn't give. {remedy}")
        )

    def start(sweep: Sweep) -> AbstractContextManager[Runner]:
        from search.runner.ray.cluster import on_ray

        return on_ray(sweep, address or ("auto" if in_job() else None), own)

    return start
