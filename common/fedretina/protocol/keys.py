"""Keys, their fingerprints, and files that only their owner can read."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from fedretina.core.errors import InputError
from fedretina.core.storage import replacing

_SITE_CURVES = (ec.SECP256R1, ec.SECP384R1, ec.SECP521R1)
_ECDSA = ec.ECDSA(hashes.SHA256())


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def site_public_key(text: str) -> ec.EllipticCurvePublicKey:
    try:
        key = serialization.load_ssh_public_key(text.encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, _SITE_CURVES):
        raise ValueError("it is damaged, or no ECDSA public key; ask for the file again")
    return key


def public_text(key: ec.EllipticCurvePrivateKey) -> str:
    """As it stands on a card."""
    form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return key.public_key().public_bytes(*form).decode()


def signature_of(key: ec.EllipticCurvePrivateKey, content: bytes) -> str:
    """Its two numbers side by side, so that all of a key's signatures are equally long."""
    numbers = utils.decode_dss_signature(key.sign(content, _ECDSA))
    return "".join(number.to_bytes((key.key_size + 7) // 8).hex() for number in numbers)


def is_signed(card_key: str, content: bytes, signature: str) -> bool:
    half = len(signature) // 2
    try:
        encoded = utils.encode_dss_signature(int(signature[:half], 16), int(signature[half:], 16))
        site_public_key(card_key).verify(encoded, content, _ECDSA)
    except (InvalidSignature, ValueError, OverflowError):
        return False
    return True


def key_fingerprint(key: ec.EllipticCurvePublicKey) -> str:
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return fingerprint_of(key.public_bytes(serialization.Encoding.DER, form))


def authority_fingerprint(pem: str) -> str:
    certificates = x509.load_pem_x509_certificates(pem.encode())
    return fingerprint_of(
        b"".join(c.public_bytes(serialization.Encoding.DER) for c in certificates)
    )


def fingerprint_of(content: bytes) -> str:
    """The first 128 bits of the SHA-256, in groups that two people can compare by telephone."""
    return hashlib.sha256(content).digest()[:16].hex("-", 2)


def write_secret(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.touch(mode=0o600)
        temporary.write_bytes(content)


def check_private(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"The key {path} is missing. Restore it, or set up a new folder.")
    if path.stat().st_mode & 0o077:
        raise InputError(f"Other users can read the key {path}. Run `chmod 600` on it.")


@contextmanager
def private_folder(folder: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `folder` if the block ends well. Only its owner gets in."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(
            f"{folder} exists, and may hold keys. Choose a new or empty folder with --folder."
        )
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / ".gitignore").write_text("*\n")
        yield Path(scratch)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o700)
            # Copied rather than renamed, because `folder` may be a mounted volume.
            shutil.copytree(scratch, folder, dirs_exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror or error}.") from None
