"""Which patient an image belongs to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fedretina.core.errors import DataError, examples, how_many
from fedretina.data.annotations import AnnotatedFile
from fedretina.data.eyes import find_eye
from fedretina.data.headers import ImageFile
from fedretina.data.manifest import Finding, column_key

_KNOWN_NAMES = (
    re.compile(r"[^\W\d_]+-(\d+)-\d+"),  # Kermany: DME-4021-7
    re.compile(r"(\d+)_(?:left|right)", re.IGNORECASE),  # EyePACS: 4021_left
)


def name_patients_and_eyes(
    images: Sequence[AnnotatedFile], pattern: str | None, roots: Sequence[Path]
) -> tuple[list[AnnotatedFile], list[Finding]]:
    matched, findings = _by_pattern([annotation.path for _, annotation in images], pattern, roots)
    named = []
    for (file, annotation), found in zip(images, matched, strict=True):
        path, columns = annotation.path, annotation.columns
        patient = found or annotation.patient or patient_in_file(file, path) or annotation.group
        eye = find_eye(path, roots, columns, file.columns)
        if file.columns:
            # The table's own columns take the place of the header's.
            in_table = {column_key(name) for name, _ in columns}
            columns += tuple(column for column in file.columns if column[0] not in in_table)
        named.append((file, replace(annotation, patient=patient, columns=columns, eye=eye)))
    return named, findings


def patient_in_file(file: ImageFile, path: Path) -> str | None:
    """By the DICOM header, or a known kind of name."""
    in_name = (match[1] for known in _KNOWN_NAMES if (match := known.fullmatch(path.stem)))
    return file.patient or next(in_name, None)


def _by_pattern(
    paths: Sequence[Path], pattern: str | None, roots: Sequence[Path]
) -> tuple[Sequence[str | None], list[Finding]]:
    if not pattern:
        return [None] * len(paths), []
    compiled = re.compile(pattern)
    matched = [_match(compiled, path, roots) for path in paths]
    if not (missed := [path for path, found in zip(paths, matched, strict=True) if not found]):
        return matched, []
    if not any(matched):
        raise DataError(
            f"--patient-pattern '{pattern}' fits no file's name, such as {examples(missed)}. "
            r"For P17_left.png, '(P\d+)_' finds the patient P17."
        )
    note = how_many(len(missed), "file[s] do[es|] not fit --patient-pattern.")
    return matched, [Finding(note, (f"No fit: {examples(missed)}",))]


def _match(pattern: re.Pattern[str], path: Path, roots: Sequence[Path]) -> str | None:
    for spelling in _spellings(path, roots):
        if match := pattern.search(spelling):
            groups = (match.groupdict().get("patient"), *match.groups(), match[0])
            return next(filter(None, groups), None)
    return None


def _spellings(path: Path, roots: Sequence[Path]) -> Iterator[str]:
    yield path.stem
    yield path.name
    yield from (path.relative_to(root).as_posix() for root in roots if path.is_relative_to(root))
