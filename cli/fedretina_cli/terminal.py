"""Progress and complaints on standard error. Users' names stay text: no markup, no escapes."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from fedretina.core.progress import Progress, is_announcement

_LOG_LINES = 4


def printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    print(printable(text))


def say_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        say("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def warn(text: str) -> None:
    print(printable(f"Warning: {text}"), file=sys.stderr)


def complain(text: str) -> None:
    print(printable(f"Error: {text}"), file=sys.stderr)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar per stage in a terminal; in a log, a few lines per stage."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _lines()
        return
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=console) as display:
        tasks: dict[str, bars.TaskID] = {}

        def show(stage: str, done: int, total: int) -> None:
            if is_announcement(stage):
                console.print(printable(stage), markup=False, highlight=False, emoji=False)
                return
            if stage not in tasks:
                tasks[stage] = display.add_task(printable(stage), total=total)
            display.update(tasks[stage], completed=done, total=total)

        yield show


def _lines() -> Progress:
    shown: dict[str, int] = {}

    def show(stage: str, done: int, total: int) -> None:
        part = _LOG_LINES * done // max(total, 1)
        if shown.get(stage) != part:
            shown[stage] = part
            line = stage if is_announcement(stage) else f"{stage}: {done}/{total}"
            print(printable(line), file=sys.stderr, flush=True)

    return show
