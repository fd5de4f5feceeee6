"""From a text table or a workbook to labelled rows. No cell is taken for a number or a date."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from fedretina.core.errors import DataError
from fedretina.data.columns import Header, LabelRow, Row, check_width
from fedretina.data.labels import LabelReader, folded
from fedretina.settings.reading import Reading

_WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xls", ".ods"})
TABLE_SUFFIXES = _WORKBOOK_SUFFIXES | {".csv", ".tsv", ".txt"}
LARGEST_TABLE_MB = 200

# On a tie the first wins, so the comma in `a.jpg;2,0` is a decimal comma.
_SEPARATORS = "\t;,|"
_INVISIBLE = str.maketrans("\u00a0\u202f", "  ", "\u00ad\u200b\u200e\u200f\u2060\ufeff")
_SAMPLE_LINES = 100
_SAVE_AS = "Save it as CSV UTF-8 or as .xlsx."
_ROWS_ABOVE_HEADER = 30
_DDR_UNGRADABLE = "5"


class NoLabelsError(DataError):
    """The table has a single column, as the list of a competition's test images does."""


def read_table(path: Path, reading: Reading, labels: LabelReader) -> list[LabelRow]:
    def header_of(top: Sequence[Row]) -> Header:
        """The first row that names most of the columns; a title has a single cell."""
        rows = (Header(path, row, reading, labels) for row in top)
        return max(rows, key=lambda row: (sum(map(bool, row.names)) > 1, row.roles()))

    sheets = [(list(islice(rows, _ROWS_ABOVE_HEADER)), rows) for rows in _sheets(path)]
    if not (filled := [(header_of(top), top, rest) for top, rest in sheets if top]):
        raise DataError(f"{path} is empty. It needs a row for each image, with its label.")
    if len(labelled := [sheet for sheet in filled if sheet[0].roles() > 1]) > 1:
        raise DataError(f"{path} has labels on {len(labelled)} sheets. Save each as its own file.")
    header, top, rest = (labelled or filled)[0]
    chosen = reading.image_column or reading.label_column or reading.patient_column
    if not chosen and _is_data(header.names, labels):
        return list(_headerless(path, chain(top, rest), labels))
    if all(sum(map(bool, cells)) == 1 for _, cells in top):
        raise NoLabelsError(f"{path} has only one column. It needs images and their labels.")
    below = (row for row in chain(top, rest) if row[0] > header.number and row[1] != header.names)
    return list(header.read(below))


def _is_data(cells: Sequence[str], labels: LabelReader) -> bool:
    if len(cells) < 2 or any(cells[2:]):
        return False
    return folded(cells[1]).isdigit() or labels.knows(cells[1])


def _headerless(path: Path, rows: Iterator[Row], labels: LabelReader) -> Iterator[LabelRow]:
    """DDR's form. Only here does 5 mean ungradable: elsewhere it may top a scale from 1."""
    five_is_ungradable = labels.knows("4") and not labels.knows(_DDR_UNGRADABLE)
    for number, cells in rows:
        check_width(path, number, cells, 2)
        image, label, *_ = (*cells, "")
        ungradable = five_is_ungradable and folded(label) == _DDR_UNGRADABLE
        yield LabelRow(number, image, "" if ungradable else label, "", ())


def _sheets(path: Path) -> list[Iterator[Row]]:
    """The rows that are not blank, for each sheet of the file."""
    try:
        _check_size(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read the label table {path}: {error.strerror}.") from None
    is_workbook = path.suffix.lower() in _WORKBOOK_SUFFIXES
    sheets = _workbook(path, content) if is_workbook else [_text_table(path, content)]
    return [_filled(sheet) for sheet in sheets]


def _check_size(path: Path, size: int) -> None:
    if size > LARGEST_TABLE_MB * 10**6:
        raise DataError(
            f"{path} holds more than {LARGEST_TABLE_MB} MB, the limit for a label table. "
            "Remove the columns that are not needed."
        )


def _filled(sheet: Iterable[Sequence[str]]) -> Iterator[Row]:
    for number, cells in enumerate(sheet, start=1):
        if any(trimmed := [_visible(cell).strip() for cell in cells]):
            yield number, trimmed


def _visible(cell: str) -> str:
    """A character that nobody sees must not make two patients of one."""
    return cell if cell.isascii() else cell.translate(_INVISIBLE)


def _workbook(path: Path, content: bytes) -> list[Iterable[Sequence[str]]]:
    import pandas as pd

    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            with zipfile.ZipFile(io.BytesIO(content)) as packed:
                _check_size(path, sum(member.file_size for member in packed.infolist()))
        sheets = pd.read_excel(
            io.BytesIO(content),
            None,
            header=None,
            dtype=str,
            na_filter=False,
            engine="openpyxl" if path.suffix.lower() == ".xlsx" else "calamine",
        )
    except (DataError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # On a damaged file calamine may panic, which is no Exception.
        raise DataError(
            f"{path} is damaged, protected by a password, or not a workbook ({error}). {_SAVE_AS}"
        ) from None
    return [sheet.fillna("").to_numpy().tolist() for sheet in sheets.values()]


def _text_table(path: Path, content: bytes) -> Iterator[Sequence[str]]:
    from charset_normalizer import from_bytes

    fitting = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10)
    # Valid UTF-8 is no accident, even where the library finds Windows-1252 more readable.
    decoded = min(fitting, key=lambda match: match.encoding != "utf_8", default=None)
    if decoded is None or "\0" in (text := str(decoded)):
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. {_SAVE_AS}")
    lines = io.StringIO(text, newline=None).readlines()
    reader = csv.reader(lines, delimiter=_separator(lines), skipinitialspace=True)
    row_start = 1
    try:
        for cells in reader:
            # An unclosed quote takes in all the rows below it.
            if reader.line_num == len(lines) > row_start and lines[-1].count('"') == 0:
                raise csv.Error("a quote is never closed")
            yield cells
            row_start = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, line {row_start}: {error}. Check its quotes.") from None


def _separator(lines: Sequence[str]) -> str:
    """The one on most lines, since a title may hold another. DDR's tables have only spaces."""
    unquoted = re.sub(r'"[^"]*"', "cell", "".join(lines[:_SAMPLE_LINES]))
    sample = [line for line in unquoted.split("\n") if line.strip()]
    counts = {mark: sum(mark in line for line in sample) for mark in _SEPARATORS}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] > len(sample) // 10 else " "
