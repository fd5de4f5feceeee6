"""A study's folder: its runs, `results.csv`, its tables, and `study.json`."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fedretina.errors import InputError
from fedretina.metrics.figures import Json
from fedretina.report import remove_report, write_report
from fedretina.runs.documents import REPORT, RESULTS, STUDY, read_metrics, read_study
from fedretina.runs.tables import write_csv
from fedretina.storage import write_atomically
from fedretina_simulation.studies.plan import Cell
from fedretina_simulation.studies.running import run_folder

FORMAT = 1


@dataclass(frozen=True)
class Table:
    # Its CSV file's name, without the ending.
    name: str
    title: str
    header: list[str]
    rows: list[list[str]]


@contextmanager
def study_folder(out: Path, kind: str, *, overwrite: bool) -> Iterator[None]:
    """Claims `out`, which must be new, empty, or a study's."""
    if out.exists() and not (out / STUDY).is_file() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not a fedretina study. Choose another --out.")
    if not (out / STUDY).is_file():
        _write(out, {"study": kind})
    try:
        with FileLock(out / ".lock", blocking=False):
            if overwrite:
                shutil.rmtree(out / "runs", ignore_errors=True)
                remove_report(out)
                _write(out, {"study": kind})
            elif (found := read_study(out))["study"] != kind or found["format"] != FORMAT:
                raise InputError(f"{out} holds another kind of study. Choose another --out.")
            yield
    except Timeout:
        raise InputError(f"Another study is writing to {out}. Choose another --out.") from None


def write_study(
    out: Path,
    kind: str,
    cells: Sequence[Cell],
    results: Sequence[Json],
    tables: Sequence[Table],
    **about: object,
) -> None:
    write_csv(out / RESULTS, [*results[0], "format"], ([*r.values(), FORMAT] for r in results))
    for table in tables:
        write_csv(out / f"{table.name}.csv", table.header, table.rows)
    metrics = [read_metrics(run_folder(out, cell)) for cell in cells]
    _write(
        out,
        {
            "study": kind,
            "synthetic": any(each["synthetic"] for each in metrics),
            "warnings": _warnings([each["warnings"] for each in metrics]),
            "runs": [cell.key | {"folder": f"runs/{cell.name}"} for cell in cells],
            "tables": [asdict(table) for table in tables],
            **about,
        },
    )
    for run in (run_folder(out, cell) for cell in cells):
        if not (run / REPORT).exists():
            write_report(run)
    write_report(out)


def _warnings(by_run: Sequence[Sequence[str]]) -> list[str]:
    counts = {text: sum(text in run for run in by_run) for run in by_run for text in run}
    return [
        text if count == len(by_run) else f"In {count} of {len(by_run)} runs: {text}"
        for text, count in counts.items()
    ]


def _write(out: Path, study: Json) -> None:
    text = json.dumps({"format": FORMAT, **study}, indent=2, allow_nan=False)
    write_atomically(out / STUDY, f"{text}\n".encode())
