"""A roster as the coordinator and the sites both see it, so that they can compare."""

from typing import TYPE_CHECKING

from fedretina_cli.terminal import say, say_table

if TYPE_CHECKING:
    from fedretina.protocol.enrolment import Roster


def show_roster(roster: "Roster") -> None:
    rows = [[card.name, card.role, card.fingerprint] for card in roster.cards]
    say_table(["site", "role", "key's fingerprint"], rows)
    say(f"The roster's fingerprint is {roster.fingerprint}")
