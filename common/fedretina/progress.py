"""How long work tells its caller how far it has come."""

from collections.abc import Callable

# Called with the stage's name, the steps done, and the steps in all.
Progress = Callable[[str, int, int], None]


def silent(stage: str, done: int, total: int) -> None:
    """The progress of a caller that shows none."""
