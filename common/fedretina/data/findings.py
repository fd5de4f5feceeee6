"""What is wrong with a data set, short of making it unusable."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    # Counts only, because it may leave the site.
    note: str
    # The files, rows or patients behind the note. They stay on this machine.
    details: tuple[str, ...] = ()
