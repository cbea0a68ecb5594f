"""Starting an embedded Ray, joining a cluster, or using the Ray that the caller has."""

import gc
import logging
import os
import secrets
import signal
import site
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import ray
from ray._private import ray_constants

from search.runner.ray.environment import variables
from trainable.errors import InputError, redact

_OBJECT_STORE_BYTES = 2**28  # only small messages pass through it


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    quiet: dict[str, object] = {"logging_level": logging.ERROR, "log_to_driver": False}
    on_terminate = signal.getsignal(signal.SIGTERM)
    with tempfile.TemporaryDirectory(prefix="diffsweep-") as scratch, nullcontext() if address else _on_loopback():
        try:
            if address:
                _join(address, quiet)
            else:
                _start_embedded(Path(scratch), quiet)
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)  # ray.init replaces it
            yield
        finally:
            ray.shutdown()


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Despite its name, the variable holds on Linux too. This process has read it already, when it imported Ray."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        with variables({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def _join(address: str, options: dict[str, object]) -> None:
    try:
        ray.init(address, **options)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        remedy = "Start it with `ray start`, or leave out --address and RAY_ADDRESS to run on this machine."
        raise InputError(redact(f"Can't join the Ray cluster at {address}: {error} {remedy}")) from None


def _start_embedded(home: Path, options: dict[str, object]) -> None:
    # Even with usage statistics off, Ray asks the clouds' metadata services where it runs, unless this file is in
    # its home. So its own processes get a home that has one, and the workers get the real one back.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    if os.environ.setdefault("RAY_AUTH_MODE", "token") == "token":
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    real_home = str(Path.home())
    os.environ.setdefault("RAY_worker_niceness", "0")
    os.environ.setdefault("RAY_enable_worker_prestart", "0")  # those wouldn't have the environment below
    os.environ.setdefault("RAY_prestart_worker_first_driver", "0")
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=str(home))
    try:
        ray.init(
            "local",
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            runtime_env={
                "env_vars": {"HOME": real_home},
                # A dozen actors start by importing large libraries, which the usual collections slow down.
                "worker_process_setup_hook": lambda: gc.set_threshold(100_000),
            },
            **options,
        )
    finally:
        os.environ["HOME"] = real_home
