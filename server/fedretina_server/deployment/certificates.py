"""The coordinator's TLS certificate: issued by an authority of its own, or brought by the user."""

import ipaddress
import ssl
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedretina.core.errors import InputError
from fedretina.protocol.keys import key_fingerprint, new_key

_AUTHORITY_LIFE = timedelta(days=3650)
_SERVER_LIFE = timedelta(days=397)
# A site whose clock is behind must hear about its clock, not about the certificate.
_BACKDATED = timedelta(days=1)
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Credential:
    """A certificate, with any intermediate ones after it, and its key. Both are PEM."""

    chain: bytes
    key: bytes


def new_authority() -> Credential:
    key = new_key()
    name = _name(f"fedretina authority {key_fingerprint(key.public_key())}")
    certificate = (
        _builder(name, name, key, _AUTHORITY_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage(issues=True), critical=True)
        .sign(key, hashes.SHA256())
    )
    return _credential(certificate, key)


def issue(authority: Credential, host: str) -> Credential:
    signer = serialization.load_pem_private_key(authority.key, None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    issuer, key = x509.load_pem_x509_certificate(authority.chain).subject, new_key()
    subject: x509.GeneralName
    try:
        subject = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        subject = x509.DNSName(host)
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    certificate = (
        _builder(_name("fedretina coordinator"), issuer, key, _SERVER_LIFE)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_usage(issues=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName([subject]), critical=False)
        .add_extension(signed_by, critical=False)
        .sign(signer, hashes.SHA256())
    )
    return _credential(certificate, key)


def expiry(chain: bytes) -> datetime:
    return x509.load_pem_x509_certificate(chain).not_valid_after_utc


def read_certificates(path: Path) -> bytes:
    """The file's certificates and nothing else: what is read here may go into the kit."""
    try:
        certificates = x509.load_pem_x509_certificates(_read(path))
    except ValueError:
        raise InputError(f"{path} holds no PEM certificate. Export it as PEM (Base64).") from None
    return b"".join(certificate.public_bytes(_PEM) for certificate in certificates)


def read_credential(certificate: Path, key: Path) -> Credential:
    chain = read_certificates(certificate)
    try:
        private = serialization.load_pem_private_key(_read(key), None)
    except TypeError:
        raise InputError(f"{key} has a password. Remove it with `openssl pkey`.") from None
    except ValueError:
        raise InputError(f"{key} holds no PEM private key. Export it as PEM (Base64).") from None
    if private.public_key() != x509.load_pem_x509_certificate(chain).public_key():
        raise InputError(f"{key} is not the key of the first certificate in {certificate}.")
    form = serialization.PrivateFormat.PKCS8
    return Credential(chain, private.private_bytes(_PEM, form, serialization.NoEncryption()))


def objection(server: Credential, authority: bytes, host: str) -> str | None:
    """Why a site would refuse this certificate, found by a TLS handshake in memory."""
    offering = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.load_verify_locations(cadata=authority.decode())
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(server.key + server.chain)
            offering.load_cert_chain(file.name)
        site = trusting.wrap_bio(back, there, server_hostname=host)
        for side in (site, offering.wrap_bio(there, back, server_side=True), site):
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLCertVerificationError as error:
        return error.verify_message.rstrip(".")
    except ssl.SSLError as error:
        return error.reason
    return None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    now, public = datetime.now(UTC), key.public_key()
    return x509.CertificateBuilder(
        issuer, subject, public, x509.random_serial_number(), now - _BACKDATED, now + life
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


def _usage(*, issues: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not issues,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=issues,
        crl_sign=issues,
        encipher_only=False,
        decipher_only=False,
    )


def _credential(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> Credential:
    form, plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return Credential(certificate.public_bytes(_PEM), key.private_bytes(_PEM, form, plain))
