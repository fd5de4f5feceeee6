"""The JSON files of a run folder."""

import json
import platform
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from fedretina.core.storage import write_atomically
from fedretina.metrics.figures import Json

FORMAT = 1
METRICS = "metrics.json"
ROUNDS = "rounds.jsonl"
CONFIG = "config.toml"
REPORT = "report.html"
STUDY = "study.json"
RESULTS = "results.csv"
_LIBRARIES = ("flwr", "torch", "timm", "numpy")


def software() -> Json:
    """The versions on the machine that writes a result."""
    libraries = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
    return {"fedretina": version("fedretina"), "libraries": libraries}


def write_metrics(folder: Path, metrics: Json) -> None:
    whole = {"format": FORMAT, **software(), **metrics}
    text = json.dumps(whole, indent=2, allow_nan=False, ensure_ascii=False)
    write_atomically(folder / METRICS, f"{text}\n".encode(errors="backslashreplace"))


def read_metrics(folder: Path) -> Json:
    metrics: Json = json.loads((folder / METRICS).read_text(encoding="utf-8"))
    return metrics


def write_rounds(folder: Path, rounds: Iterable[Json]) -> None:
    lines = (json.dumps({"format": FORMAT, **record}, allow_nan=False) for record in rounds)
    (folder / ROUNDS).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def read_rounds(folder: Path) -> list[Json]:
    return [json.loads(line) for line in (folder / ROUNDS).read_text(encoding="utf-8").splitlines()]


def read_study(folder: Path) -> Json:
    study: Json = json.loads((folder / STUDY).read_text(encoding="utf-8"))
    return study
