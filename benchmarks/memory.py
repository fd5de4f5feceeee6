"""Samples the memory of a process and all below it."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

_MB = 1e6


@dataclass
class MemoryWatch:
    """In MB. Private memory leaves out mapped files: libraries, and the cache's rows."""

    # When each sample was taken, and the private memory of all processes together.
    totals: list[tuple[float, float]] = field(default_factory=list)
    client_resident: float = 0.0
    client_private: float = 0.0

    def __call__(self, pid: int) -> None:
        total = 0.0
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                private = (memory.rss - memory.shared) / _MB
                total += private
                if "ray::ClientAppActor" in " ".join(process.cmdline()):
                    self.client_resident = max(self.client_resident, memory.rss / _MB)
                    self.client_private = max(self.client_private, private)
        self.totals.append((time.time(), total))

    @property
    def peak(self) -> float:
        return max(total for _, total in self.totals)

    def at(self, moment: float) -> float:
        """The last total from before that time."""
        return [total for taken, total in self.totals if taken <= moment][-1]
