"""The JSON files of a run folder."""

import json
from collections.abc import Iterable
from pathlib import Path

from fedretina.metrics.figures import Json
from fedretina.storage import write_atomically

FORMAT = 1
METRICS = "metrics.json"
ROUNDS = "rounds.jsonl"
CONFIG = "config.toml"


def write_metrics(folder: Path, metrics: Json) -> None:
    text = json.dumps({"format": FORMAT, **metrics}, indent=2, allow_nan=False, ensure_ascii=False)
    write_atomically(folder / METRICS, f"{text}\n".encode(errors="backslashreplace"))


def read_metrics(folder: Path) -> Json:
    metrics: Json = json.loads((folder / METRICS).read_text(encoding="utf-8"))
    return metrics


def write_rounds(folder: Path, rounds: Iterable[Json]) -> None:
    lines = (json.dumps({"format": FORMAT, **record}, allow_nan=False) for record in rounds)
    (folder / ROUNDS).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def read_rounds(folder: Path) -> list[Json]:
    return [json.loads(line) for line in (folder / ROUNDS).read_text(encoding="utf-8").splitlines()]
