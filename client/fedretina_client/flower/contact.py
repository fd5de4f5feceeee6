"""Asks the coordinator what a SuperNode would find, and says in words what is wrong."""

import base64
import http.client
import os
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import unquote, urlsplit

import grpc  # type: ignore[import-untyped]
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.client.grpc_rere_client.node_auth_client_interceptor import NodeAuthClientInterceptor
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest
from flwr.proto.fleet_pb2_grpc import FleetStub
from flwr.supercore.error import ApiErrorCode, FlowerError
from flwr.supercore.primitives.asymmetric import public_key_to_bytes

from fedretina.core.errors import RunError
from fedretina.core.offline import routing_environment
from fedretina.protocol.enrolment import KIT, Kit
from fedretina.protocol.keys import key_fingerprint

JOINED_LINE = re.compile(rb"SuperNode ID: (\d+)$")
_TIMEOUT = 15
# OpenSSL's codes for a certificate that is not yet valid, has expired, or names another host.
_OUT_OF_DATE, _OTHER_HOST = (9, 10), (62, 64)


class UnreachableError(RunError):
    """Nothing answers. That may pass."""


class CertificateError(RunError):
    """What answers cannot prove that it is the coordinator."""


class ClockError(RunError):
    """The coordinator refuses this machine's signatures as too old or too new."""


class UnknownKeyError(RunError):
    """The coordinator does not list this site."""


@dataclass(frozen=True)
class Contact:
    kit: Kit
    key: ec.EllipticCurvePrivateKey
    proxy: str | None

    def certificate_expiry(self) -> datetime:
        """By a TLS handshake of our own, since gRPC does not say why one of its fails."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self.kit.authority)
        context.set_alpn_protocols(["h2"])
        try:
            with (
                self._socket() as plain,
                context.wrap_socket(plain, server_hostname=self.kit.host) as secured,
            ):
                certificate = secured.getpeercert(binary_form=True)
        except ssl.SSLCertVerificationError as error:
            raise CertificateError(self._distrust(error)) from None
        except (OSError, http.client.HTTPException) as error:
            raise self._unreachable(getattr(error, "strerror", None) or str(error)) from None
        assert certificate is not None
        return x509.load_der_x509_certificate(certificate).not_valid_after_utc

    def check_admitted(self) -> None:
        """Changes nothing, so it is safe beside a running site.

        The SuperLink checks the signature's time, then the key, and only then turns down the
        heartbeat interval of zero.
        """
        request = ActivateNodeRequest(public_key=public_key_to_bytes(self.key.public_key()))
        try:
            with self._fleet() as fleet:
                fleet.ActivateNode(request, timeout=_TIMEOUT)
        except grpc.RpcError as error:
            answer = FlowerError.from_json(error.details())
            if error.details() == "Invalid timestamp":
                raise ClockError(
                    f"This machine's clock ({datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC) is more "
                    "than 5 seconds ahead of the coordinator's, or 5 minutes behind. Have both "
                    "machines take their time from NTP."
                ) from None
            if answer and answer.code == ApiErrorCode.FLEET_NODE_ACTIVATION_FAILED:
                raise UnknownKeyError(
                    "The coordinator refuses this site's key "
                    f"({key_fingerprint(self.key.public_key())}): the site was never added, or "
                    "was removed. Send the coordinator the site's card, for "
                    "`fedretina federation add-site`."
                ) from None
            if not answer or answer.code != ApiErrorCode.FLEET_INVALID_HEARTBEAT_INTERVAL:
                raise self._unreachable(f"gRPC answered {error.code().name}") from None

    def sign_off(self, node_id: int) -> None:
        """For a SuperNode that was killed, whose key would be refused for another minute."""
        with suppress(grpc.RpcError), self._fleet() as fleet:
            fleet.DeactivateNode(DeactivateNodeRequest(node_id=node_id), timeout=_TIMEOUT)

    @contextmanager
    def _fleet(self) -> Iterator[FleetStub]:
        os.environ.update(routing_environment(self.proxy))
        trust = grpc.ssl_channel_credentials(self.kit.authority.encode())
        signing = NodeAuthClientInterceptor(self.key, self.key.public_key())
        with grpc.secure_channel(self.kit.address, trust) as channel:
            yield FleetStub(grpc.intercept_channel(channel, signing))

    @contextmanager
    def _socket(self) -> Iterator[socket.socket]:
        if self.proxy:
            proxy, headers = urlsplit(self.proxy), {}
            if proxy.username:
                login = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
                headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login).decode()}"
            connection = http.client.HTTPConnection(str(proxy.hostname), proxy.port, _TIMEOUT)
            connection.set_tunnel(self.kit.host, self.kit.port, headers)
        else:
            connection = http.client.HTTPConnection(self.kit.host, self.kit.port, _TIMEOUT)
        with closing(connection):
            connection.connect()
            yield connection.sock

    def _unreachable(self, reason: str) -> UnreachableError:
        route = f" through the proxy {urlsplit(self.proxy).hostname}" if self.proxy else ""
        return UnreachableError(
            f"Cannot reach the coordinator at {self.kit.address}{route}: {reason}. Ask whether it "
            f"is up, allow outgoing TCP to port {self.kit.port}, and check `proxy` in site.toml."
        )

    def _distrust(self, error: ssl.SSLCertVerificationError) -> str:
        if error.verify_code in _OUT_OF_DATE:
            why = (
                f"is not valid on {datetime.now(UTC):%Y-%m-%d}. If that is not today, set this "
                "machine's clock; otherwise have the coordinator run `fedretina federation renew`"
            )
        elif error.verify_code in _OTHER_HOST:
            why = f"is for another host. Ask the coordinator for its current {KIT}"
        else:
            why = (
                f"was not issued by the authority in this site's kit ({self.kit.fingerprint}). Ask "
                f"the coordinator for its current {KIT}, and exempt the address from TLS inspection"
            )
        return f"The certificate at {self.kit.address} {why}."
