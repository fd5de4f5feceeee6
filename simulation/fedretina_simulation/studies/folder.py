"""A study's folder: its runs, `results.csv`, its tables, and `study.json`."""

import csv
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedretina.core.errors import InputError
from fedretina.core.progress import Progress
from fedretina.metrics.figures import Json
from fedretina.report import remove_report, write_report
from fedretina.results.documents import (
    CONFIG,
    FORMAT,
    METRICS,
    REPORT,
    RESULTS,
    STUDY,
    StudyIndex,
    StudyTable,
    read_metrics,
    read_study,
)
from fedretina.results.folder import resumable
from fedretina.results.tables import SPLIT, write_csv
from fedretina.settings.fields import flag
from fedretina.settings.run import FREE_ON_RESUMING, compose
from fedretina.settings.study import POOLED
from fedretina_simulation.local_runs import run_locally
from fedretina_simulation.runners import Runner, in_this_process, on_ray
from fedretina_simulation.studies.plan import Cell


@contextmanager
def study_folder(out: Path, kind: str, *, overwrite: bool) -> Iterator[None]:
    """Claims `out`, which must be new, empty, or a study's."""
    if out.exists() and not (out / STUDY).is_file() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not a fedretina study. Choose another --out.")
    if not (out / STUDY).is_file():
        StudyIndex(study=kind).write(out)
    try:
        with FileLock(out / ".lock", blocking=False):
            if overwrite:
                shutil.rmtree(out / "runs", ignore_errors=True)
                remove_report(out)
                StudyIndex(study=kind).write(out)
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
    tables: Sequence[StudyTable],
    differences: Sequence[str],
    published: Json,
) -> None:
    write_csv(out / RESULTS, [*results[0], "format"], ([*r.values(), FORMAT] for r in results))
    for table in tables:
        write_csv(out / f"{table.name}.csv", table.header, table.rows)
    metrics = [read_metrics(run_folder(out, cell)) for cell in cells]
    StudyIndex(
        study=kind,
        synthetic=any(each["synthetic"] for each in metrics),
        warnings=_warnings([each["warnings"] for each in metrics]),
        runs=[cell.key | {"folder": f"runs/{cell.name}"} for cell in cells],
        tables=tables,
        differences=differences,
        published=published,
    ).write(out)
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


_AFRESH = "Give the same ones to resume it, or choose another --out, or add --overwrite."


def run_folder(out: Path, cell: Cell) -> Path:
    return out / "runs" / cell.name


def unfinished(cells: Sequence[Cell], out: Path) -> list[Cell]:
    finished = [cell for cell in cells if (run_folder(out, cell) / METRICS).is_file()]
    for cell in finished:
        _check_same(cell, run_folder(out, cell))
    names = {cell.name for cell in finished}
    return [cell for cell in cells if cell.name not in names]


def run_cells(cells: Sequence[Cell], out: Path, progress: Progress) -> None:
    """Ray starts once for each number of sites, which in most studies is once."""
    left = unfinished(cells, out)
    runners: dict[int, Runner] = {}
    with ExitStack() as stack:
        for done, cell in enumerate(left, start=len(cells) - len(left)):
            progress("Runs", done, len(cells))
            count = len(cell.sites)
            if cell.strategy != POOLED and count not in runners:
                runners[count] = stack.enter_context(on_ray(count, cell.settings))
            runner = in_this_process if cell.strategy == POOLED else runners[count]
            with resumable(run_folder(out, cell), resume=True) as workspace:
                run_locally(runner, cell.settings, cell.sites, workspace, progress)
    progress("Runs", len(cells), len(cells))


def _check_same(cell: Cell, run: Path) -> None:
    before = compose({}, config=run / CONFIG)
    for field, value in cell.settings:
        ignored = field in FREE_ON_RESUMING or (field == "rounds" and value is None)
        if not ignored and getattr(before, field) != value:
            raise InputError(
                f"{run} was made with other settings: {flag(field)} was "
                f"{getattr(before, field)!r}, and is {value!r}. {_AFRESH}"
            )
    with (run / SPLIT).open(newline="", encoding="utf-8", errors="replace") as file:
        used = sorted((row["sha256"], row["split"]) for row in csv.DictReader(file))
    entries = [entry for site in cell.sites.values() for entry in site.entries]
    if used != sorted((entry.picture.digest, entry.split) for entry in entries):
        raise InputError(f"{run} was made from other images. {_AFRESH}")
