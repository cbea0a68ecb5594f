"""Ctrl-C inside Tune's loop."""

import signal

import pytest

from search.runner.ray.interrupts import first_interrupt_deferred
from search.store.files import Store
from search.store.locking import sole_driver


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_first_signal_lets_the_step_finish_and_the_second_does_not(tmp_path, number):
    noted = []
    with sole_driver(Store(tmp_path)), first_interrupt_deferred(noted.append):
        signal.raise_signal(number)
        assert [type(error) for error in noted] == [KeyboardInterrupt]
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(number)
