"""The way in. Ray is imported only once there is work for it: a finished sweep, or a mistake, shouldn't wait."""

from contextlib import AbstractContextManager
from typing import Any

from search.config.ray_job import in_job
from search.runner.driver import Runner, StartRunner
from search.runner.sweep import Sweep


def ray_runner(address: str | None, **own: Any) -> StartRunner:
    """`own` holds a user's searcher, scheduler and callbacks."""

    def start(sweep: Sweep) -> AbstractContextManager[Runner]:
        from search.runner.ray.cluster import on_ray

        return on_ray(sweep, address or ("auto" if in_job() else None), **own)

    return start
