"""Python runs this at start-up in every process of the NVIDIA FLARE baseline.

FLARE sends no usage reports, but each site points a UDP socket at 10.255.255.255 to learn the
machine's outward address. There is no switch for that. Refused, FLARE uses 127.0.0.1.
"""

import sys
from typing import Any


def _refuse_probe(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.connect" and arguments[1] == ("10.255.255.255", 1):
        raise OSError("the benchmark stays on loopback")


sys.addaudithook(_refuse_probe)
