"""The names and addresses of a federation."""

import ipaddress
import re
import unicodedata
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from fedretina.settings.fields import Count, matching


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
SiteName = Annotated[
    str,
    AfterValidator(as_site_name),
    matching(r"\w[\w .-]{0,63}", "use up to 64 letters, digits, spaces, dots and hyphens"),
]


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
