"""How long work reports to its caller: progress by stage, and dated lines from a service."""

import sys
from collections.abc import Callable
from datetime import datetime

# Called with the stage's name, the steps done, and the steps in all.
Progress = Callable[[str, int, int], None]


def silent(stage: str, done: int, total: int) -> None:
    """The progress of a caller that shows none."""


def announce(progress: Progress, sentence: str) -> None:
    """Tells whoever watches the progress something that is no stage."""
    progress(sentence, 0, 0)


def is_announcement(stage: str) -> bool:
    return stage.endswith(".")


# Gets a line for whoever watches the process.
Notify = Callable[[str], None]


def note(text: str) -> None:
    shown = text if text.isprintable() else ascii(text)
    print(f"{datetime.now():%Y-%m-%d %H:%M:%S} {shown}", file=sys.stderr, flush=True)
