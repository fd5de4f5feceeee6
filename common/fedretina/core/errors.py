"""The two ways a command can fail, each with a message written for the user."""

import re
from collections.abc import Sequence


class InputError(Exception):
    """The data or the settings are wrong; the message names the cause and the remedy."""


class DataError(InputError):
    """The images or their labels are missing or cannot be used."""


class WeightsError(InputError):
    """The backbone's weights are missing or cannot be used."""


class OtherWeightsError(WeightsError):
    """A site's weights are not the coordinator's."""


class DamagedError(InputError):
    """A file that a run keeps for itself is no longer what it wrote."""


class RunError(Exception):
    """The input was acceptable, but the run could not finish."""


class CacheError(RunError):
    """Cached rows were damaged while a run was using them."""


def examples(items: Sequence[object], limit: int = 3) -> str:
    """The first few items, for a message that counts them all."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown}, …"


def how_many(count: int, text: str) -> str:
    """The count, then the text with each `[singular|plural]` or `[plural]` made to agree."""
    return f"{count} " + re.sub(r"\[(?:(\w*)\|)?(\w*)]", r"\1" if count == 1 else r"\2", text)
