"""Finds the header and the columns of a label table, and reads its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path

from fedretina.core.errors import DataError
from fedretina.data.labels import LabelReader
from fedretina.data.manifest import Columns, column_key
from fedretina.data.sheets import Row, read_sheets
from fedretina.settings.reading import Reading

_USUAL_NAMES = {
    "image": "image, image name, image id, image path, image file, id code, file, file name, "
    "file path, path",
    "label": "label, class, diagnosis, level, grade, dr grade, dr level, retinopathy grade, "
    "adjudicated dr grade",
    "patient": "patient, patient id, subject, subject id",
}
_ROWS_ABOVE_HEADER = 30
_DDR_UNGRADABLE = "5"


class NoLabelsError(DataError):
    """The table has a single column, as the list of a competition's test images does."""


@dataclass(frozen=True, slots=True)
class LabelRow:
    number: int
    image: str
    label: str
    patient: str
    columns: Columns


def read_table(path: Path, reading: Reading, labels: LabelReader) -> list[LabelRow]:
    chosen = {
        "image": reading.image_column,
        "label": reading.label_column,
        "patient": reading.patient_column,
    }
    sheets = [(list(islice(rows, _ROWS_ABOVE_HEADER)), rows) for rows in read_sheets(path)]
    if not (filled := [(top, rest) for top, rest in sheets if top]):
        raise DataError(f"{path} is empty. It needs a row for each image, with its label.")
    labelled = [(top, rest) for top, rest in filled if _roles_in(_header(top, chosen), chosen) > 1]
    if len(labelled) > 1:
        raise DataError(f"{path} has labels on {len(labelled)} sheets. Save each as its own file.")
    top, rest = (labelled or filled)[0]
    header = _header(top, chosen)
    if not any(chosen.values()) and _is_data(header[1], labels):
        return list(_headerless(path, chain(top, rest), labels))
    if all(sum(map(bool, cells)) == 1 for _, cells in top):
        raise NoLabelsError(f"{path} has only one column. It needs images and their labels.")
    below = (row for row in chain(top, rest) if row[0] > header[0] and row[1] != header[1])
    return list(_rows(path, header[1], below, chosen))


def _header(top: Sequence[Row], chosen: dict[str, str | None]) -> Row:
    """The first row that names most of the columns; a title has a single cell."""
    return max(top, key=lambda row: (sum(map(bool, row[1])) > 1, _roles_in(row, chosen)))


def _roles_in(row: Row, chosen: dict[str, str | None]) -> int:
    return sum(bool(_candidates(row[1], role, chosen[role])) for role in ("image", "label"))


def _candidates(header: Sequence[str], role: str, chosen: str | None) -> list[int]:
    keys = {column_key(name) for name in ([chosen] if chosen else _USUAL_NAMES[role].split(","))}
    return [position for position, name in enumerate(header) if name and column_key(name) in keys]


def _column(path: Path, header: Sequence[str], role: str, chosen: str | None) -> int | None:
    found = _candidates(header, role, chosen)
    if len(found) == 1:
        return found[0]
    if not found and role == "patient" and not chosen:
        return None
    wanted = f"named {chosen!r}" if chosen else f"that looks like the {role}"
    raise DataError(
        f"{path} has {'more than one' if found else 'no'} column {wanted}. Its columns are "
        f"{', '.join(repr(name) for name in header if name)}. Choose with --image-column, "
        "--label-column and --patient-column."
    )


def _rows(
    path: Path, header: Sequence[str], rows: Iterator[Row], chosen: dict[str, str | None]
) -> Iterator[LabelRow]:
    used = [_column(path, header, role, name) for role, name in chosen.items()]
    others = [(at, name) for at, name in enumerate(header) if name and at not in used]
    # Rows repeat a few sites and cameras, which are then kept in memory once.
    pair = cache(lambda name, cell: (name, cell))
    # `p17` and `P17` are one patient, under the spelling that comes first.
    spelled: dict[str, str] = {}
    for number, given in rows:
        _check_width(path, number, given, len(header))
        cells = [*given, *[""] * (len(header) - len(given))]
        image, label, patient = ("" if at is None else cells[at] for at in used)
        columns = tuple(pair(name, cells[at]) for at, name in others if cells[at])
        patient = spelled.setdefault(patient.casefold(), patient)
        yield LabelRow(number, image, label, patient, columns)


def _is_data(cells: Sequence[str], labels: LabelReader) -> bool:
    if len(cells) < 2 or any(cells[2:]):
        return False
    return cells[1].isdigit() or labels.knows(cells[1])


def _headerless(path: Path, rows: Iterator[Row], labels: LabelReader) -> Iterator[LabelRow]:
    """DDR's form. Only here does 5 mean ungradable: elsewhere it may top a scale from 1."""
    five_is_ungradable = labels.knows("4") and not labels.knows(_DDR_UNGRADABLE)
    for number, cells in rows:
        _check_width(path, number, cells, 2)
        image, label, *_ = (*cells, "")
        ungradable = five_is_ungradable and label == _DDR_UNGRADABLE
        yield LabelRow(number, image, "" if ungradable else label, "", ())


def _check_width(path: Path, number: int, cells: Sequence[str], width: int) -> None:
    if any(cells[width:]):
        raise DataError(
            f"{path}, row {number} has more cells than the table's {width} columns. Put quotes "
            "around a cell that holds the separator, or name the extra column."
        )
