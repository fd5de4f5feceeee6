"""What a process that runs for months says: dated lines, on standard error."""

import sys
from collections.abc import Callable
from datetime import datetime

# Gets a line for whoever watches the process.
Tell = Callable[[str], None]


def note(text: str) -> None:
    shown = text if text.isprintable() else ascii(text)
    print(f"{datetime.now():%Y-%m-%d %H:%M:%S} {shown}", file=sys.stderr, flush=True)
