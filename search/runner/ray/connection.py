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
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import ray

from search.runner.ray.environment import variables
from search.runner.ray.internals.core import on_loopback_with, without_unused_processes
from trainable.errors import InputError, redact
from trainable.windows import HOME_VARIABLE, IS_WINDOWS

_OBJECT_STORE_BYTES = 2**28  # only small messages pass through it


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Inside it, Ray is initialised: the caller's own, the one at this address, or else a private one."""
    if ray.is_initialized():
        yield
        return
    quiet: dict[str, object] = {"logging_level": logging.ERROR, "log_to_driver": False}
    on_terminate = signal.getsignal(signal.SIGTERM)
    with (
        tempfile.TemporaryDirectory(prefix="diffsweep-", ignore_cleanup_errors=True) as scratch,
        nullcontext() if address else _in_private(),
    ):
        try:
            if address:
                _join(address, quiet)
            else:
                _start_embedded(Path(scratch), quiet)
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)  # ray.init replaces it
            yield
        finally:
            # On Windows it ends its processes through the console, and there may be none. They then end with this one.
            with suppress(OSError, SystemError) if IS_WINDOWS else nullcontext():
                ray.shutdown()


@contextmanager
def _in_private() -> Iterator[None]:
    """The settings of a Ray that listens on loopback, with a token of its own. None of them outlasts the block."""
    defaults = {
        "RAY_AUTH_MODE": "token",
        "RAY_worker_niceness": "0",
        "RAY_enable_worker_prestart": "0",  # those wouldn't have the runtime environment
        "RAY_prestart_worker_first_driver": "0",
        "PYTHONUSERBASE": site.getuserbase(),  # which would otherwise follow the home that Ray is given
    }
    if os.environ.get("RAY_AUTH_MODE", "token") == "token":
        defaults["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    settings = {name: os.environ.get(name, value) for name, value in defaults.items()}
    settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # despite its name, this holds on Linux too
    with on_loopback_with(settings):
        yield


def _join(address: str, options: dict[str, object]) -> None:
    try:
        ray.init(address, **options)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        remedy = "Start it with `ray start`, or leave out --address and RAY_ADDRESS to run on this machine."
        raise InputError(redact(f"Can't join the Ray cluster at {address}: {error} {remedy}")) from None


def _start_embedded(home: Path, options: dict[str, object]) -> None:
    # Even with usage statistics off, Ray may ask the clouds' metadata services where it runs, unless this file is in
    # its home. So its own processes get a home that has one, and the workers get the real one back.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    runtime_env = {
        "env_vars": {HOME_VARIABLE: str(Path.home())},
        # Each actor starts by importing large libraries, which the usual collections slow down.
        "worker_process_setup_hook": lambda: gc.set_threshold(100_000),
    }
    with variables({HOME_VARIABLE: str(home)}), without_unused_processes():
        ray.init(
            "local",
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            runtime_env=runtime_env,
            **options,
        )
