"""Pairwise masks after Bonawitz et al. (2017), without recovery from dropouts."""

from collections.abc import Mapping

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedretina.privacy.ring import Vector

# Every stream has a key of its own, so the nonce need not vary.
_NONCE = bytes(16)


def mask(
    vector: Vector, name: str, key: X25519PrivateKey, public: Mapping[str, bytes], digest: bytes
) -> None:
    """Of each pair of sites, the earlier name adds their stream and the later subtracts it.

    `digest` covers the request's number and content. It must never cover two different vectors.
    """
    nothing, stream = bytes(len(vector.memory)), np.empty_like(vector.memory)
    for other in public.keys() - {name}:
        cipher = algorithms.ChaCha20(stream_key(key, public[other], digest), _NONCE)
        Cipher(cipher, None).encryptor().update_into(nothing, stream.data)
        vector.add(stream, subtract=other < name)


def stream_key(key: X25519PrivateKey, other: bytes, digest: bytes) -> bytes:
    shared = key.exchange(X25519PublicKey.from_public_bytes(other))
    return HKDF(hashes.SHA256(), 32, None, b"fedretina mask 1" + digest).derive(shared)
