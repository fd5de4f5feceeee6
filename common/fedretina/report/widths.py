"""How much room text takes, in ems of DejaVu Sans, the widest font that a reader may have."""

import math
import unicodedata

from fedretina.report.blocks import Cell, Table
from fedretina.report.estimates import Estimate
from fedretina.report.words import printable

BOLD = 1.14
# In a table, a longer word may be broken anywhere.
LONGEST_WORD = 8.5
# As in page.css.
_SMALL, _PADDING = 0.92, 0.6
_EMS = {
    **dict.fromkeys("ijlIJ.,:;'/ \xa0", 0.33),
    **dict.fromkeys("frt-()", 0.41),
    **dict.fromkeys("mwMW%@&+−±=<>…", 0.99),
}


def ems(text: str) -> float:
    def of(letter: str) -> float:
        if unicodedata.east_asian_width(letter) in "WF":
            return 1.15
        return _EMS.get(letter, 0.75 if letter.isupper() else 0.64)

    return sum(map(of, text))


def shortened(name: str, room: float) -> str:
    """A long name loses its middle: sites' names often differ only at one end."""
    text = printable(" ".join(name.split()))
    if ems(text) <= room:
        return text
    halves = range(min(len(text) // 2, math.ceil(2 * room)), 0, -1)
    cuts = (f"{text[:half]}…{text[-half:]}" for half in halves)
    return next((cut for cut in cuts if ems(cut) <= room), "…")


def wrapped(text: str, room: float) -> list[str]:
    lines: list[str] = []
    for word in (shortened(word, room) for word in text.split()):
        if lines and ems(joined := f"{lines[-1]} {word}") <= room:
            lines[-1] = joined
        else:
            lines.append(word)
    return lines


def has_long_word(cell: Cell) -> bool:
    return isinstance(cell, str) and _longest_word(cell) > LONGEST_WORD


def room_for(table: Table) -> int:
    """The width below which its columns no longer fit side by side."""
    columns = zip(table.header, *table.rows, strict=True)
    return math.ceil(
        sum(max(BOLD * _room(title), *map(_room, cells), 0) + _PADDING for title, *cells in columns)
    )


def _room(cell: Cell) -> float:
    if isinstance(cell, Estimate):
        return max(ems(cell.text), _SMALL * ems(cell.small_print))
    if isinstance(cell, int):
        return ems(f"{cell:,}")
    return min(_longest_word(cell or "–"), LONGEST_WORD)


def _longest_word(text: str) -> float:
    return max(map(ems, printable(text).replace("-", "- ").split(" ")))
