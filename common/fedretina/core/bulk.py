"""Making very many small objects at once."""

import atexit
import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_NEW_OBJECTS_PER_COLLECTION = 50_000


@contextmanager
def in_bulk() -> Iterator[None]:
    """The garbage collector would walk over all of them again and again. Also a decorator."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


def collect_seldom() -> None:
    """For a command. Most of its objects, such as those of torch's modules, last until it ends."""
    gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)


def give_memory_back() -> None:
    """glibc keeps what large buffers once took, where Python's small objects cannot use it."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
