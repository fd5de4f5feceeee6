"""Flower's `flower-supernode`, with its fixed sleeps replaced by shorter waits.

Flower 1.39 sleeps 3 s between looks for a request, 1 s if a request's content has yet to arrive,
and 0.5 s between looks for the reply. Those sleeps are all that is changed, and have no setting.
"""

import os
import socket
import sys
import time
import traceback
from contextlib import suppress
from functools import partial

from flwr.supercore.inflatable.inflatable_utils import pull_objects
from flwr.supernode import start_client_internal as main_loop
from flwr.supernode.cli import flower_supernode

_FLOWERS_IDLE_SLEEP = 3
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


class ShorterSleeps:
    """Stands in for the `time` module in the SuperNode's main loop."""

    def __init__(self, executor: socket.socket) -> None:
        self._executor = executor
        self._last_busy = time.monotonic()

    def sleep(self, seconds: float) -> None:
        if seconds >= _FLOWERS_IDLE_SLEEP:
            # The next request of a run comes soon after a reply; between runs, none does.
            idle = time.monotonic() - self._last_busy
            time.sleep(min(_SHORTEST_PAUSE + idle / 20, _LONGEST_PAUSE))
            return
        # A request is waiting: a byte wakes the executor, which sends one when it has replied.
        self._executor.settimeout(seconds)
        with suppress(TimeoutError):
            self._executor.send(b".")
            self._executor.recv(4096)
        self._last_busy = time.monotonic()


if __name__ == "__main__":
    sleeps = ShorterSleeps(socket.socket(fileno=int(sys.argv[1])))
    vars(main_loop).update(time=sleeps, pull_objects=partial(pull_objects, initial_backoff=0.01))
    sys.argv = sys.argv[2:]
    try:
        flower_supernode()
    except Exception:
        traceback.print_exc()
    finally:
        # A SuperNode that has lost its connection would linger, for its HTTP thread's sake.
        os._exit(1)
