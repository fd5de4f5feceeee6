"""Which columns of a table hold the images, labels and patients, and what each row says."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fedretina.core.errors import DataError
from fedretina.data.eyes import find_eye, is_eye_column, split_heading
from fedretina.data.labels import LabelReader, folded
from fedretina.data.manifest import Columns, Eye, column_key, patient_key
from fedretina.settings.reading import Reading

# A row's number, as a spreadsheet shows it, and its cells.
Row = tuple[int, Sequence[str]]
# Columns by their eye. A single column that serves both is under the empty name.
_ByEye = dict[Eye, int]

_USUAL_NAMES = {
    "image": "image, image name, image id, image path, image file, id code, file, file name, "
    "file path, path",
    "label": "label, class, diagnosis, level, grade, dr grade, dr level, retinopathy grade, "
    "adjudicated dr grade",
    "patient": "patient, patient id, subject, subject id",
}
# Beside the name of an eye, these are clear as well.
_NAMES_FOR_AN_EYE = {"image": "fundus, photo, picture, scan", "label": "dr, retinopathy"}
_MARKS = dict.fromkeys(("1", "true", "yes", "x"), True) | dict.fromkeys(
    ("0", "false", "no", ""), False
)


@dataclass(frozen=True, slots=True)
class LabelRow:
    number: int
    image: str
    label: str
    patient: str
    columns: Columns
    # The heading of the label's column.
    heading: str = ""
    # What the two images of one row share, in case nothing names their patient.
    pair: str = ""
    # Why it gives no label. That matters only if it names an image, as a row of totals does not.
    problem: str = ""


class Header:
    """A row, taken as the names of the columns."""

    def __init__(self, path: Path, row: Row, reading: Reading, labels: LabelReader) -> None:
        self.number, self.names = row
        self._path, self._labels = path, labels
        self._chosen = {
            "image": reading.image_column,
            "label": reading.label_column,
            "patient": reading.patient_column,
        }

    def roles(self) -> int:
        """How many of the two roles, image and label, have a column."""
        image = bool(self._named("image") or self._for_eyes("image"))
        classes = image and self._for_classes()
        return image + bool(self._named("label") or self._for_eyes("label") or classes)

    def read(self, below: Iterable[Row]) -> Iterator[LabelRow]:
        images = self._single("image") or self._for_eyes("image")
        if not images:
            raise self._unclear("image")
        classes = self._for_classes()
        if classes and "" not in images:
            self._check_serves_both_eyes(classes)
        graded = {} if classes else self._for_labels(images)
        patient = self._single("patient").get("")
        if patient is None and (self._named("patient") or self._chosen["patient"]):
            raise self._unclear("patient")
        rows: Iterable[Row] = map(self._padded, below)
        if classes and not self._chosen["label"]:
            rows = list(rows)
            classes += self._further_classes(classes, rows, {patient, *images.values()})

        used = {patient, *images.values(), *graded.values(), *classes}
        others = [(at, name) for at, name in enumerate(self.names) if name and at not in used]
        ids = self._positions("id")
        # Rows repeat a few sites and cameras, which are then kept in memory once.
        column = cache(lambda name, cell: (name, unicodedata.normalize("NFC", cell)))
        # `p17` and `P17` are one patient, under the spelling that comes first.
        spelled: dict[str, str] = {}
        for number, cells in rows:
            who = "" if patient is None else cells[patient]
            who = spelled.setdefault(patient_key(who), who)
            rest = tuple(column(name, cells[at]) for at, name in others if cells[at])
            shared = (cells[at] for at in (*ids, *images.values()))
            pair = "" if "" in images else next(filter(None, shared), "")
            for eye, at in images.items():
                label = heading = problem = ""
                try:
                    if classes:
                        # A heading such as `1` is a grade beyond doubt.
                        label, heading = self._marked(number, cells, classes), "grade"
                    elif not eye and "" not in graded:
                        eye = self._graded_eye(number, cells, cells[at], graded, rest)
                except DataError as error:
                    problem = str(error)
                if (source := graded.get(eye, graded.get(""))) is not None:
                    label, heading = cells[source], self.names[source]
                if pair and not cells[at] and (len(graded) < 2 or self._labels.is_ungraded(label)):
                    continue  # Only the other eye was imaged.
                own = rest
                if eye and (pair or not any(is_eye_column(name) for name, _ in rest)):
                    own = (*(c for c in rest if not is_eye_column(c[0])), column("eye", eye))
                yield LabelRow(number, cells[at], label, who, own, heading, pair, problem)

    def _positions(self, *names: str) -> list[int]:
        keys = set(map(column_key, names))
        return [at for at, name in enumerate(self.names) if name and column_key(name) in keys]

    def _named(self, role: str) -> list[int]:
        chosen = self._chosen[role]
        return self._positions(*([chosen] if chosen else _USUAL_NAMES[role].split(",")))

    def _single(self, role: str) -> _ByEye:
        if len(found := self._named(role)) > 1:
            raise self._unclear(role)
        return {"": found[0]} if found else {}

    def _listed(self, role: str) -> list[int]:
        """The columns of an option such as `--label-column A,B`."""
        found = [self._positions(name) for name in (self._chosen[role] or "").split(",")]
        positions = [each[0] for each in found if len(each) == 1]
        return positions if len(set(positions)) == len(found) > 1 else []

    def _for_eyes(self, role: str) -> _ByEye:
        """Two columns that are named after the eyes, or else chosen in the order left, right."""
        headings = [split_heading(name) for name in self.names]
        if listed := self._listed(role):
            found = listed
        else:
            usual = f"{_USUAL_NAMES[role]},{_NAMES_FOR_AN_EYE[role]}"
            keys = set(map(column_key, (self._chosen[role] or usual).split(",")))
            found = [at for at, (eye, rest) in enumerate(headings) if eye and rest in keys]
        if len(found) != 2:
            return {}
        named = {headings[at][0]: at for at in found}
        if named.keys() == {"left", "right"}:
            return named
        return {"left": listed[0], "right": listed[1]} if listed and named.keys() == {""} else {}

    def _for_classes(self) -> list[int]:
        """A column for each class, of which every row marks one."""
        if self._named("label"):
            return []
        if listed := self._listed("label"):
            known = any(self._labels.knows(self.names[at]) for at in listed)
            return listed if known or len(listed) > 2 else []
        known_ones = [at for at, name in enumerate(self.names) if name and self._labels.knows(name)]
        return known_ones if len(known_ones) > 1 and not self._chosen["label"] else []

    def _for_labels(self, images: _ByEye) -> _ByEye:
        single, for_eyes = self._named("label"), self._for_eyes("label")
        if "" in images:
            # With `--image-column Left-Fundus`, the left eye's grade is the one.
            eye = split_heading(self.names[images[""]])[0]
            if for_eyes and not single:
                return {"": for_eyes[eye]} if eye else for_eyes
        elif for_eyes and not (single and self._chosen["label"]):
            return for_eyes
        elif single:
            self._check_serves_both_eyes(single)
        if not single:
            raise self._unclear("label")
        return self._single("label")

    def _check_serves_both_eyes(self, label: Sequence[int]) -> None:
        """A patient's label is usually that of the worse eye."""
        names = [self.names[at] for at in label]
        if split_heading(names[0])[0] or not self._chosen["label"]:
            raise DataError(
                f"{self._path} has an image column for each eye, and one label a row, in "
                f"{', '.join(map(repr, names))}. Name each eye's with --label-column LEFT,RIGHT, "
                "one for both eyes with --label-column, or one eye's images with --image-column."
            )

    def _further_classes(
        self, classes: Sequence[int], rows: Sequence[Row], taken: set[int | None]
    ) -> list[int]:
        """A column that is marked only where no class is, is a class with an unknown name."""
        has_class = [any(_mark(cells[at]) for at in classes) for _, cells in rows]

        def is_class(at: int) -> bool:
            marks = [_mark(cells[at]) for _, cells in rows]
            both = (mark and classed for mark, classed in zip(marks, has_class, strict=True))
            return None not in marks and any(marks) and not any(both)

        free = (at for at, name in enumerate(self.names) if name and at not in {*classes, *taken})
        return list(filter(is_class, free))

    def _marked(self, number: int, cells: Sequence[str], classes: Sequence[int]) -> str:
        for at in classes:
            if _mark(cells[at]) is None and not self._labels.is_ungraded(cells[at]):
                raise DataError(
                    f"{self._path}, row {number}: the column of the class {self.names[at]!r} holds "
                    f"{cells[at]!r}. Write 1 or 0, or choose another column with --label-column."
                )
        if len(marked := [self.names[at] for at in classes if _mark(cells[at])]) > 1:
            raise DataError(
                f"{self._path}, row {number} marks {' and '.join(map(repr, marked))}, and an image "
                "has one class. Keep one mark, or list the columns with --label-column A,B,C."
            )
        return marked[0] if marked else ""

    def _graded_eye(
        self, number: int, cells: Sequence[str], image: str, graded: _ByEye, others: Columns
    ) -> Eye:
        """For a row of one image, with a column of labels for each eye."""
        if eye := find_eye(Path(image.replace("\\", "/")), [Path()], others):
            return eye
        filled = [eye for eye, at in graded.items() if not self._labels.is_ungraded(cells[at])]
        if len(filled) > 1:
            raise DataError(
                f"{self._path}, row {number} has a label for each eye, and nothing says which eye "
                f"{image!r} shows. Add a column named eye, or choose one with --label-column."
            )
        return filled[0] if filled else ""

    def _padded(self, row: Row) -> Row:
        number, cells = row
        check_width(self._path, number, cells, len(self.names))
        return number, [*cells, *[""] * (len(self.names) - len(cells))]

    def _unclear(self, role: str) -> DataError:
        chosen = self._chosen[role]
        wanted = f"named {chosen!r}" if chosen else f"that looks like the {role}"
        sentences = (
            f"{self._path} has {'more than one' if self._named(role) else 'no'} column {wanted}.",
            f"Its columns are {', '.join(repr(name) for name in self.names if name)}.",
            self._labels.task_hint(self.names) if role == "label" else "",
            "Choose with --image-column, --label-column and --patient-column. The first two also "
            "take a column for each eye, as LEFT,RIGHT, and --label-column one for each class, as "
            "A,B,C.",
        )
        return DataError(" ".join(filter(None, sentences)))


def check_width(path: Path, number: int, cells: Sequence[str], width: int) -> None:
    if any(cells[width:]):
        raise DataError(
            f"{path}, row {number} has more cells than the table's {width} columns. Put quotes "
            "around a cell that holds the separator, or name the extra column."
        )


def _mark(cell: str) -> bool | None:
    return _MARKS.get(folded(cell))
