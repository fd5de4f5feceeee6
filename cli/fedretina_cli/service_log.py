"""What a command that runs for months says: dated lines, on standard error."""

import sys
from datetime import datetime

from fedretina_cli.terminal import printable


def note(text: str) -> None:
    print(printable(f"{datetime.now():%Y-%m-%d %H:%M:%S} {text}"), file=sys.stderr, flush=True)
