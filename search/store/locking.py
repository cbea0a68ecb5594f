"""One driver a sweep."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import Timeout

from search.store.files import Store
from trainable.errors import InputError


@contextmanager
def sole_driver(store: Store, is_patient: bool = False) -> Iterator[None]:
    """Holds a sweep's folder for the block, or refuses if another driver does. Inside it, SIGTERM is like Ctrl-C.

    A patient caller waits for its turn, as `watch` and a pick do for each other.
    """
    try:
        lock = store.driver_lock().acquire(timeout=600 if is_patient else 2)  # `status` holds it for an instant
    except Timeout:
        remedy = "Watch it with `diffsweep status`, or stop it first."
        raise InputError(f"{store.folder} is being run by another process. {remedy}") from None
    except OSError as error:
        remedy = "Name another folder with --results."
        raise InputError(f"Can't write to {store.folder} ({error.strerror}). {remedy}") from None
    with lock, _interruptible(), store.lease():
        yield


@contextmanager
def _interruptible() -> Iterator[None]:
    """Treats SIGTERM, which `ray job stop` sends, as Ctrl-C. It would otherwise leave the trials `running`."""
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            handlers[number] = signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
