"""Labels images from the tables that list them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedretina.core.errors import DataError, examples, how_many
from fedretina.data.folders import Labelled, split_in_name
from fedretina.data.labels import LabelReader, folded
from fedretina.data.manifest import Finding, Split, column_key
from fedretina.data.names import files_named
from fedretina.data.tables import LabelRow


@dataclass(frozen=True)
class Table:
    path: Path
    rows: Sequence[LabelRow]
    # The files that its rows may name, and the split that it puts them in.
    files: Sequence[Path]
    split: Split | None


def from_tables(
    tables: Sequence[Table], files: Mapping[Path, Split | None], labels: LabelReader
) -> tuple[list[Labelled], list[Finding]]:
    """`files` gives the split of each file's folder, which holds where a table names none."""
    listed: dict[Path, tuple[Table, LabelRow]] = {}
    images, ungraded, absent, unplaced = [], [], [], []
    for table in tables:
        for row, file in _matched(table):
            where = _place(table, row)
            if file is None:
                absent.append(f"{row.image!r} ({table.path.name}, row {row.number})")
                continue
            if file in listed:
                first_table, first = listed[file]
                _check_agreement(file, _place(first_table, first), first, where, row)
                if first_table is table:
                    continue
            listed[file] = table, row
            if labels.is_ungraded(row.label):
                ungraded.append(file)
            elif (label := labels.number(row.label, where)) is not None:
                cell = _split_cell(row)
                if cell and not table.split and not split_in_name(cell):
                    unplaced.append(f"{cell!r} ({table.path.name}, row {row.number})")
                split = table.split or split_in_name(cell) or files[file]
                patient = row.patient or None
                images.append(Labelled(file, label, patient, split, row.label, row.columns))
    unlisted = [file for file in files if file not in listed]
    odd: list[tuple[Sequence[object], str, str]] = [
        (ungraded, "image[s] [is|are] ungraded or ungradable, and [was|were] left out", "Ungraded"),
        (
            absent,
            "row[s] of the label table name[s|] no image that is there",
            "Rows without an image",
        ),
        (
            unlisted,
            "image[s] [is|are] in no label table, and [was|were] left out",
            "Images without a row",
        ),
        (unplaced, "row[s] [has|have] an ignored split, not train, val or test", "Splits"),
    ]
    return images, [
        Finding(how_many(len(items), f"{note}."), (f"{title}: {examples(items)}",))
        for items, note, title in odd
        if items
    ]


def _matched(table: Table) -> Iterator[tuple[LabelRow, Path | None]]:
    matches = files_named([row.image for row in table.rows], table.files)
    if not any(matches):
        raise DataError(
            f"No row of {table.path} names an image. The rows name "
            f"{examples([repr(row.image) for row in table.rows]) or 'nothing'}; the images are "
            f"{examples(table.files) or 'missing'}. Check the folder and --image-column."
        )
    for row, fitting in zip(table.rows, matches, strict=True):
        if len(fitting) > 1:
            raise DataError(
                f"{_place(table, row)}: {row.image!r} fits {len(fitting)} files: "
                f"{examples(fitting)}. Write its folder and extension in the table, or give the "
                "test images a table of their own with --test-labels."
            )
        yield row, fitting[0] if fitting else None


def _place(table: Table, row: LabelRow) -> str:
    return f"{table.path}, row {row.number}"


def _check_agreement(file: Path, there: str, first: LabelRow, here: str, again: LabelRow) -> None:
    if folded(first.label) != folded(again.label):
        difference = f"the label {again.label!r}, and {first.label!r}"
    elif first.patient != again.patient:
        difference = f"the patient {again.patient!r}, and {first.patient!r}"
    elif split_in_name(_split_cell(first)) != split_in_name(_split_cell(again)):
        difference = f"the split {_split_cell(again)!r}, and {_split_cell(first)!r}"
    else:
        return
    raise DataError(f"{here}: {file.name} has {difference} in {there}. Keep one of the two rows.")


def _split_cell(row: LabelRow) -> str:
    return next((cell for name, cell in row.columns if column_key(name) == "split"), "")
