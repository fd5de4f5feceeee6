"""The coordinator's folder: where it listens, what it proves itself with, and its sites."""

import secrets
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Self

from filelock import BaseFileLock, FileLock

from fedretina.core.errors import InputError, examples
from fedretina.core.machine import fastest_precision
from fedretina.core.storage import write_atomically
from fedretina.protocol.enrolment import KIT, Card, Kit, Roster, read_document, write_document
from fedretina.protocol.envelope import VERSION
from fedretina.protocol.keys import check_private, private_folder, write_secret
from fedretina.settings.federation import Endpoint, OwnCertificate, as_site_name
from fedretina_server.deployment import certificates
from fedretina_server.deployment.certificates import Credential


@dataclass(frozen=True)
class FederationFolder:
    path: Path

    @classmethod
    def create(cls, path: Path, endpoint: Endpoint, own: OwnCertificate) -> Self:
        if own.certificate and not own.ca:
            raise InputError("Give --ca too: the root certificate that the sites are to trust.")
        with private_folder(path) as scratch:
            folder = cls(scratch)
            write_document(scratch / "federation.toml", endpoint)
            write_secret(folder.executor_secret, secrets.token_bytes(32))
            if not own.certificate:
                authority = certificates.new_authority()
                write_secret(scratch / "ca.key", authority.key)
                write_atomically(folder.authority, authority.chain)
            folder.renew(own)
        return cls(path.absolute())

    @classmethod
    def open(cls, path: Path) -> Self:
        if not (path / "federation.toml").is_file():
            raise InputError(
                f"{path} holds no federation. Run `fedretina federation init`, or give --folder."
            )
        return cls(path.absolute())

    @property
    def authority(self) -> Path:
        return self.path / "ca.pem"

    @property
    def certificate(self) -> Path:
        return self.path / "server.pem"

    @property
    def key(self) -> Path:
        return self.path / "server.key"

    @property
    def executor_secret(self) -> Path:
        return self.path / "executor.key"

    def endpoint(self) -> Endpoint:
        return read_document(Endpoint, self.path / "federation.toml")

    def kit(self) -> Kit:
        endpoint = self.endpoint()
        return Kit(
            host=endpoint.host,
            port=endpoint.port,
            fedretina=version("fedretina"),
            protocol=VERSION,
            precision=fastest_precision("auto"),
            authority=certificates.read_certificates(self.authority).decode(),
        )

    def expiry(self) -> datetime:
        return certificates.expiry(certificates.read_certificates(self.certificate))

    def renew(self, own: OwnCertificate) -> None:
        """A new certificate, and a kit that says what `federation.toml` now says."""
        host, authority_key = self.endpoint().host, self.path / "ca.key"
        authority = certificates.read_certificates(own.ca or self.authority)
        server: Credential
        if own.certificate and own.key:
            server = certificates.read_credential(own.certificate, own.key)
        elif authority_key.exists():
            server = certificates.issue(
                certificates.read_credential(self.authority, authority_key), host
            )
        else:
            raise InputError(
                f"There is no {authority_key} to issue a certificate with. Put it back, or give "
                "a certificate of your own with --certificate and --key."
            )
        if reason := certificates.objection(server, authority, host):
            raise InputError(
                f"The sites would refuse {own.certificate or 'the certificate'}: {reason}. It must "
                f"be valid now, name {host}, and lead to the root given with --ca."
            )
        write_secret(self.key, server.key)
        write_atomically(self.certificate, server.chain)
        write_atomically(self.authority, authority)
        write_document(self.path / KIT, self.kit())

    def check_certificate(self) -> None:
        for secret in (self.key, self.executor_secret):
            check_private(secret)
        server = certificates.read_credential(self.certificate, self.key)
        authority = certificates.read_certificates(self.authority)
        if reason := certificates.objection(server, authority, self.endpoint().host):
            raise InputError(
                f"The sites would refuse {self.certificate}: {reason}. "
                "Run `fedretina federation renew`."
            )

    def sites(self) -> dict[str, Card]:
        cards = [read_document(Card, path) for path in self.path.glob("sites/[!.]*.toml")]
        return {card.name: card for card in sorted(cards, key=lambda card: card.name)}

    def write_roster(self, out: Path) -> Roster:
        if not (cards := tuple(self.sites().values())):
            raise InputError("The federation has no site. Run `fedretina federation add-site`.")
        if out.exists():
            try:
                read_document(Roster, out)
            except InputError:
                raise InputError(f"{out} exists, and is no roster. Choose another --out.") from None
        roster = Roster(federation=self.kit().fingerprint, cards=cards)
        write_document(out, roster)
        return roster

    def add_site(self, path: Path) -> Card:
        card = read_document(Card, path)
        if card.federation != self.kit().fingerprint:
            raise InputError(
                f"{path} was made with another federation's kit. Send the site "
                f"{self.path / KIT}, and have it run `fedretina site init` with that."
            )
        for known in self.sites().values():
            same_name = known.name.casefold() == card.name.casefold()
            if known != card and (same_name or known.fingerprint == card.fingerprint):
                raise InputError(
                    f"The site {known.name!r} already has the {'name' if same_name else 'key'} "
                    f"in {path}. To replace it, run `fedretina federation remove-site` first."
                )
        write_document(self._card_file(card), card)
        return card

    def remove_site(self, name: str) -> None:
        with self.sites_lock():
            self._card_file(self.site(name)).unlink()

    def sites_lock(self) -> BaseFileLock:
        """Keeps a card from vanishing while `up` reads them."""
        return FileLock(self.path / "sites.lock")

    def site(self, name: str) -> Card:
        sites, name = self.sites(), as_site_name(name)
        if name not in sites:
            known = examples(list(sites), 20) or "none yet"
            raise InputError(f"No site is called {name!r}. The sites are: {known}.")
        return sites[name]

    def _card_file(self, card: Card) -> Path:
        return self.path / "sites" / f"{card.name}.toml"
