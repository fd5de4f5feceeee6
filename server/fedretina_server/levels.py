"""Decides whether a run is masked, and says why if it is not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fedretina.core.errors import InputError
from fedretina.results.documents import Privacy
from fedretina.settings.federation import FEWEST_MASKED_SITES
from fedretina.settings.run import Participation, Settings

MASKED = Privacy(level="masked", reason=None, pinned=())


@dataclass(frozen=True)
class Federation:
    """A deployment's sites. Where Flower is run by hand there is no kit, and there are no cards."""

    fingerprint: str = ""
    card_keys: Mapping[str, str] = field(default_factory=dict)


def planned_privacy(
    settings: Participation, federation: Federation | None, *, own_strategy: bool = False
) -> Privacy:
    """Without a federation, the run is a simulation."""
    reason = _obstacle(settings, own_strategy)
    if federation is None and not (reason or settings.secure_sums):
        reason = "it is a simulation without --secure-sums"
    return opened(settings, reason) if reason else MASKED


def resumed_privacy(settings: Participation, began: Privacy | None) -> Privacy:
    """A run keeps the level that it began with."""
    if began is None or began.level == "open":
        reason = began and began.reason
        if settings.secure_sums:
            raise InputError("The run began open, so --secure-sums needs a new start: --overwrite.")
        return opened(settings, reason or "it began without masks")
    if reason := _obstacle(settings, own_strategy=False):
        raise InputError(
            f"The run began masked, and cannot go on open because {reason}. Resume it as it "
            "began or, to start again, give --overwrite without --resume."
        )
    return MASKED


def without_older_sites(
    settings: Participation, older: Sequence[str], insisting: Sequence[str] = ()
) -> Privacy:
    reason = f"the fedretina at {', '.join(older)} is too old to mask"
    if insisting:
        raise InputError(f"Open runs are refused by {', '.join(insisting)}, and {reason}.")
    return opened(settings, reason)


def opened(settings: Participation, reason: str) -> Privacy:
    if settings.secure_sums:
        raise InputError(f"--secure-sums cannot hold, because {reason}.")
    return Privacy(level="open", reason=reason, pinned=())


def _obstacle(settings: Participation, own_strategy: bool) -> str | None:
    sampled = isinstance(settings, Settings) and settings.fraction < 1
    obstacles = {
        "--no-secure-sums was given": settings.secure_sums is False,
        f"masks need {FEWEST_MASKED_SITES} sites, and there are fewer": (
            settings.clients < FEWEST_MASKED_SITES
        ),
        "--quorum lets sites drop out, and masks need them all": settings.quorum is not None,
        "--fraction leaves sites out of a round, and masks need them all": sampled,
        "the strategy is not a built-in one": own_strategy,
    }
    return next((reason for reason, holds in obstacles.items() if holds), None)
