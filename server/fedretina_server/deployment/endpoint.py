"""The settings of `federation init`: where the sites find the coordinator, and its certificate."""

import ipaddress
from typing import Self

from pydantic import Field, model_validator

from fedretina.enrolment.fields import Host, Port
from fedretina.settings.fields import LocalPath, Options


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
