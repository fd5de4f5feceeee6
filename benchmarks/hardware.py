"""The machine, and its state as a row begins."""

import os
import platform
import re
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from benchmarks.bench import HERE
from fedretina.core.machine import fastest_precision, usable_cores


def circumstances() -> dict[str, Any]:
    describe = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(describe, cwd=HERE, capture_output=True, text=True).stdout.strip()
    return {
        "hardware": _hardware(),
        "commit": commit or "unknown",
        "date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "load": os.getloadavg()[0],
    }


def _hardware() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    has = "with" if fastest_precision("cpu") == "bfloat16" else "without"
    releases = ", ".join(f"{name} {version(name)}" for name in ("torch", "timm", "flwr", "ray"))
    return (
        f"{usable_cores()} cores of {named[1] if named else platform.machine()} {has} bfloat16, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, no GPU in use; "
        f"Python {platform.python_version()}, {releases}"
    )
