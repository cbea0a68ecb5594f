"""Ctrl-C at a safe moment. Raised inside one of Tune's loggers, it can leave a lock held, and the exit then hangs."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def first_interrupt_deferred(take_note: Callable[[KeyboardInterrupt], None]) -> Iterator[None]:
    """For the block, Ctrl-C or SIGTERM only calls `take_note`, with the error to raise. A second one acts at once."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main_thread}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def defer(*_: object) -> None:
        restore()
        take_note(KeyboardInterrupt())

    for number in handlers:
        signal.signal(number, defer)
    try:
        yield
    finally:
        restore()
