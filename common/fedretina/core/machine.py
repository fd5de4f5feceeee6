"""What this machine can do, and how much of it this process may use. Nothing here imports torch."""

import math
import os
from pathlib import Path
from typing import Literal

from fedretina.core import cgroups

# What NumPy and torch read, as they are imported, for their numbers of threads.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def usable_cores() -> int:
    """A container's quota counts too: threads beyond it only make all of them wait."""
    quota = cgroups.own_limits().cores
    return max(1, min(_visible_cores(), math.ceil(quota))) if quota else _visible_cores()


def usable_memory() -> int:
    """In bytes."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(installed, cgroups.own_limits().memory or installed)


def workers_that_fit(each: int, besides: int) -> int:
    """One for each core, if the memory holds that many of `each` bytes. Always at least one."""
    return max(1, min(usable_cores(), (usable_memory() - besides) // each))


def keep_to_usable_cores() -> None:
    """For a process that has yet to import NumPy, and its children. The user's numbers stand."""
    if usable_cores() < _visible_cores() and os.environ.keys().isdisjoint(THREAD_VARIABLES):
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(usable_cores())))


def let_idle_threads_sleep() -> None:
    """Before NumPy is imported. It and SciPy each have their own OpenBLAS, with its own threads.

    Those of one would spin for 2²⁸ cycles after each product, on the cores that the other needs.
    """
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "10")


def _visible_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def fastest_precision(device: str) -> Literal["float32", "bfloat16"]:
    """bfloat16 where what computes has it; emulated, it is slower than float32."""
    from fedretina.core.gpus import card_for

    if card := card_for(device):
        return "bfloat16" if card.bfloat16 else "float32"
    # A GPU that this machine does not have may be a cluster's, of any age.
    return "bfloat16" if cpu_has_bfloat16() and not device.startswith("cuda") else "float32"


def cpu_has_bfloat16() -> bool:
    cpu = Path("/proc/cpuinfo")
    return cpu.exists() and "_bf16" in cpu.read_text()
