"""The kit goes from the coordinator to every site, and each site sends its card back."""

import json
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, model_validator

from fedretina.core.errors import InputError
from fedretina.core.storage import write_atomically
from fedretina.protocol.keys import (
    authority_fingerprint,
    fingerprint_of,
    key_fingerprint,
    site_public_key,
)
from fedretina.settings.federation import Host, Port, Role, SiteName, address
from fedretina.settings.fields import Options, validated
from fedretina.settings.files import read_toml, to_toml
from fedretina.settings.pipeline import Precision

KIT, ROSTER = "kit.toml", "roster.toml"
RENEWAL_NOTICE = timedelta(days=30)
O = TypeVar("O", bound=Options)  # noqa: E741


def _authority(pem: str) -> str:
    try:
        authority_fingerprint(pem)
    except ValueError:
        raise ValueError("it is damaged; ask for the file again") from None
    return pem


def _public_key(text: str) -> str:
    site_public_key(text)
    return text


class Kit(Options):
    """Where the coordinator is, and how to recognise it. It holds no secret."""

    kind: Literal["kit"] = "kit"
    host: Host
    port: Port
    fedretina: str
    protocol: int
    # What the coordinator's runs use unless told otherwise, so that a site can prepare for it.
    precision: Precision
    authority: Annotated[str, AfterValidator(_authority)]

    @property
    def address(self) -> str:
        return address(self.host, self.port)

    @property
    def fingerprint(self) -> str:
        return authority_fingerprint(self.authority)


class Card(Options):
    """Who a site is. It holds no secret."""

    kind: Literal["card"] = "card"
    name: SiteName
    role: Role
    public_key: Annotated[str, AfterValidator(_public_key)]
    # The fingerprint of the kit that the site was set up with.
    federation: str

    @property
    def fingerprint(self) -> str:
        return key_fingerprint(site_public_key(self.public_key))


class Roster(Options):
    """Every site's card, for the sites to pin. It holds no secret."""

    kind: Literal["roster"] = "roster"
    federation: str
    cards: tuple[Card, ...]

    @model_validator(mode="after")
    def _each_site_once(self) -> Self:
        names, keys = {c.name.casefold() for c in self.cards}, {c.fingerprint for c in self.cards}
        if min(len(names), len(keys)) < len(self.cards):
            raise ValueError("Two of the roster's sites have the same name or key")
        return self

    @property
    def fingerprint(self) -> str:
        sites = sorted((card.name, card.role, card.fingerprint) for card in self.cards)
        return fingerprint_of(json.dumps([self.federation, sites]).encode())

    def keys_of(self, role: Role) -> dict[str, str]:
        return {card.name: card.public_key for card in self.cards if card.role == role}


_MADE_BY: dict[type[Options], str] = {
    Kit: "federation init",
    Card: "site init",
    Roster: "federation roster",
}


def read_document(kind: type[O], path: Path) -> O:
    values = read_toml(path)
    if kind in _MADE_BY and values.get("kind") != (expected := kind.__name__.lower()):
        raise InputError(
            f"{path} is not a {expected}. Give the file that `fedretina {_MADE_BY[kind]}` wrote."
        )
    return validated(kind, values, lambda field: f"In {path}, {field.replace('_', '-')}")


def write_document(path: Path, document: Options) -> None:
    write_atomically(path, to_toml(document).encode())
