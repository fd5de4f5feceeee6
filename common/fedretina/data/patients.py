"""Who an image belongs to, as its file name tells."""

import re

_KNOWN_NAMES = (
    re.compile(r"[^\W\d_]+-(\d+)-\d+"),  # Kermany: DME-4021-7
    re.compile(r"(\d+)_(?:left|right)", re.IGNORECASE),  # EyePACS: 4021_left
)


def patient_in_name(stem: str) -> str | None:
    for pattern in _KNOWN_NAMES:
        if match := pattern.fullmatch(stem):
            return match[1]
    return None
