"""Runs a study's cells, and skips those that an earlier attempt finished."""

import csv
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from fedretina.errors import InputError
from fedretina.progress import Progress
from fedretina.runs.documents import CONFIG, METRICS
from fedretina.runs.folder import resumable
from fedretina.runs.tables import SPLIT
from fedretina.settings.fields import flag
from fedretina.settings.layers import compose
from fedretina.settings.run import FREE_ON_RESUMING
from fedretina.settings.study import POOLED
from fedretina_simulation.local_runs import run_locally
from fedretina_simulation.runners import Runner, in_this_process, on_ray
from fedretina_simulation.studies.plan import Cell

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
