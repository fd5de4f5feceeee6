"""For strategies that add up sums over one fixed set of sites.

Sums over different sets belong to different objectives, and cannot be mixed. So when a site
leaves, the strategy starts over, and gives just what a run of the remaining sites would.
"""

from collections.abc import Callable
from typing import TypeVar

from fedretina.core.records import Record
from fedretina.protocol.messages import Request
from fedretina_server.training import Training

R = TypeVar("R", bound=Record)
T = TypeVar("T")


class _SitesLeftError(Exception):
    def __init__(self, names: list[str]) -> None:
        self.names = names


def ask_members(training: Training, request: Request[R]) -> list[R]:
    replies = training.sites.ask(dict.fromkeys(training.members, request))
    if left := [name for name in training.members if name not in replies]:
        raise _SitesLeftError(left)
    return list(replies.values())


def with_steady_sites(training: Training, attempt: Callable[[], T]) -> T:
    while True:
        try:
            return attempt()
        except _SitesLeftError as error:
            training.members = [name for name in training.members if name not in error.names]
            training.warn(
                f"{', '.join(error.names)} left in exchange {training.sites.exchanges}, so the "
                f"head was solved anew from the images of {', '.join(training.members)} alone."
            )
            training.check_classes()
            training.checkpoint(afresh=True)
