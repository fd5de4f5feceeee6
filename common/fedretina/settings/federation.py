"""The names and addresses of a federation, and the settings of `federation init`."""

import ipaddress
import re
import unicodedata
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from fedretina.settings.fields import Count, LocalPath, Options, matching


def _host(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        label = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
        name = text.lower().removesuffix(".")
        if len(name) > 253 or not re.fullmatch(rf"({label}\.)*(?!\d+$){label}", name):
            raise ValueError("give a host name or an IP address, without scheme or port") from None
        return name


def as_site_name(text: str) -> str:
    """One spelling, whether a keyboard gives ü as one character or two."""
    return unicodedata.normalize("NFC", text).strip()


Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[Count, Field(le=65535)]
Role = Literal["training", "robustness"]
# The commands that send the sites a finished model. A site's policy lists those that it answers.
ScoringCommand = Literal["evaluate", "compare", "robustness"]
# How well the sites' sums are hidden from the coordinator. docs/security.md explains each.
Level = Literal["open", "masked", "pinned"]
# Of two sites, each could take its own part from the sum and have the other's.
FEWEST_MASKED_SITES = 3
SiteName = Annotated[
    str,
    AfterValidator(as_site_name),
    matching(r"\w[\w .-]{0,63}", "use up to 64 letters, digits, spaces, dots and hyphens"),
]


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Endpoint(Options):
    host: Host = Field(description="The name or IP address at which the sites reach this machine.")
    port: Port = Field(9092, description="The port that the sites connect to.")
    listen_host: Host | None = Field(
        None, description="The address to listen on. Default: all, or loopback if --host is."
    )
    listen_port: Port | None = Field(
        None, description="The port to listen on, if --port is forwarded to another."
    )

    def listening(self) -> tuple[str, int]:
        host = "127.0.0.1" if self.host == "localhost" else self.host
        try:
            ip = ipaddress.ip_address(host)
            default = host if ip.is_loopback else {4: "0.0.0.0", 6: "::"}[ip.version]
        except ValueError:
            default = "0.0.0.0"
        return self.listen_host or default, self.listen_port or self.port


class OwnCertificate(Options):
    certificate: LocalPath | None = Field(
        None, description="Your own server certificate (PEM), with its intermediates after it."
    )
    key: LocalPath | None = Field(None, description="That certificate's private key.")
    ca: LocalPath | None = Field(None, description="The root certificate that it leads to.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (bool(self.certificate) == bool(self.key) >= bool(self.ca)):
            raise ValueError("Give --certificate and --key together, with their --ca")
        return self


class Setup(OwnCertificate, Endpoint):
    def endpoint(self) -> Endpoint:
        return Endpoint(**self.model_dump(include=set(Endpoint.model_fields)))
