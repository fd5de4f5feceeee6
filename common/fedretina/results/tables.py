"""The CSV files with a row per image. They name files, so they never leave their machine."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fedretina.core.records import Array
from fedretina.core.storage import replacing
from fedretina.data.manifest import Entry, Manifest
from fedretina.learning.model import ModelCard
from fedretina.metrics.summary import decide

FORMAT = 1
SPLIT = "split.csv"
PREDICTIONS = "predictions.csv"
FINDINGS = "findings.csv"


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # A file name need not be valid UTF-8; it goes back out as the bytes that it came in as.
    with (
        replacing(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_inert, header))
        writer.writerows([_inert(cell) for cell in row] for row in rows)


def _inert(cell: object) -> object:
    """Keeps a spreadsheet from running a name as a formula."""
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if risky else cell


def write_split(folder: Path, sites: Mapping[str, Manifest], classes: Sequence[str]) -> None:
    write_csv(
        folder / SPLIT,
        ["path", "label", "patient", "site", "split", "sha256", "format"],
        (
            [e.picture.path, classes[e.label], e.patient, site, e.split, e.picture.digest, FORMAT]
            for site, manifest in sites.items()
            for e in manifest.entries
        ),
    )


def read_fitted(folder: Path) -> set[str]:
    """The digests of the images that the run trained on or chose on."""
    with (folder / SPLIT).open(newline="", encoding="utf-8-sig", errors="replace") as file:
        return {row["sha256"] for row in csv.DictReader(file) if row["split"] != "test"}


def write_findings(folder: Path, details: Sequence[str]) -> None:
    """The files, rows and patients behind the run's warnings, if there are any."""
    if details:
        write_csv(folder / FINDINGS, ["finding", "format"], ([line, FORMAT] for line in details))


def read_findings(folder: Path) -> list[str]:
    if not (folder / FINDINGS).exists():
        return []
    with (folder / FINDINGS).open(newline="", encoding="utf-8", errors="surrogateescape") as file:
        return [row["finding"] for row in csv.DictReader(file)]


def prediction_table(
    paths: Sequence[str], probabilities: Array, card: ModelCard
) -> tuple[list[str], list[list[object]]]:
    decisions = decide(probabilities, card.threshold)
    return ["path", "prediction", *(f"p_{name}" for name in card.classes)], [
        [path, card.classes[decision], *row]
        for path, decision, row in zip(paths, decisions, probabilities.tolist(), strict=True)
    ]


def write_test_predictions(
    folder: Path, entries: Sequence[Entry], probabilities: Array, card: ModelCard
) -> None:
    header, rows = prediction_table([e.picture.path for e in entries], probabilities, card)
    write_csv(
        folder / PREDICTIONS,
        [*header, "label", "format"],
        ([*row, card.classes[e.label], FORMAT] for row, e in zip(rows, entries, strict=True)),
    )
