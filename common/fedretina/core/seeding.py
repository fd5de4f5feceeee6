"""Randomness keyed by names, so that no result depends on order, process or machine."""

import hashlib
import json

import numpy as np


def stable_hash(*parts: str | int) -> int:
    """A 64-bit number that depends on the parts alone."""
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:8])


def generator(*parts: str | int) -> np.random.Generator:
    return np.random.default_rng(stable_hash(*parts))
