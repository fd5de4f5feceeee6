"""The site's record of what it was asked and what it sent. Lines are only ever added."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

FORMAT = 1


def record(log: Path, event: str, **facts: object) -> None:
    """Returns once the line is on the disk. What cannot be recorded is not sent."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    line = json.dumps({"format": FORMAT, "time": now, "event": event, **facts}) + "\n"
    with open(log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(line.encode())
        file.flush()
        os.fsync(file.fileno())
