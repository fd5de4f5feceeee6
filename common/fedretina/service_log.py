"""What a process that runs for months says: dated lines, on standard error."""

import sys
from datetime import datetime


def note(text: str) -> None:
    shown = text if text.isprintable() else ascii(text)
    print(f"{datetime.now():%Y-%m-%d %H:%M:%S} {shown}", file=sys.stderr, flush=True)
