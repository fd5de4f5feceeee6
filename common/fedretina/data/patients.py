"""Which patient an image belongs to."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fedretina.core.errors import DataError, examples, how_many
from fedretina.data.annotations import AnnotatedFile, Annotation
from fedretina.data.eyes import find_eye
from fedretina.data.headers import ImageFile
from fedretina.data.labels import folded
from fedretina.data.manifest import Finding, column_key, patient_key
from fedretina.settings.tasks import TASKS

_KNOWN_NAMES = (
    re.compile(r"[^\W\d_]+-(\d+)-\d+"),  # Kermany: DME-4021-7
    re.compile(r"(\d+)_(?:left|right)", re.IGNORECASE),  # EyePACS: 4021_left
)
# The same with other separators. A class must then come first: IMG_2024_001 names no patient.
_RESPELLED = re.compile(r"(.+?)[-_. ](\d{1,7})[-_. ]\d+|(\d+)[-_. ](?:left|right)")
# What annotation tools, converters and file managers put around a name.
_ADDED = re.compile(
    r"^(?!\d{8})[0-9a-f]{8}-|([-_.](jpe?g|png|bmp|tiff?)|[.-]rf[.-][0-9a-f]{20,}"
    r"|[-_ ]+copy( \d+)?| ?\(\d+\))+$"
)


def name_patients_and_eyes(
    images: Sequence[AnnotatedFile], pattern: str | None, roots: Sequence[Path]
) -> tuple[list[AnnotatedFile], list[Finding]]:
    matched, findings = _by_pattern([annotation.path for _, annotation in images], pattern, roots)
    named = []
    # A patient with several spellings gets the first, so that one with a single spelling keeps it.
    spelled: dict[str, str] = {}
    for (file, annotation), found in zip(images, matched, strict=True):
        path, columns = annotation.path, annotation.columns
        patient = found or annotation.patient or patient_in_file(file, path, annotation)
        patient = patient and spelled.setdefault(patient_key(patient), patient)
        eye = find_eye(path, roots, columns, file.columns)
        if file.columns:
            # The table's own columns take the place of the header's.
            in_table = {column_key(name) for name, _ in columns}
            columns += tuple(column for column in file.columns if column[0] not in in_table)
        named.append((file, replace(annotation, patient=patient, columns=columns, eye=eye)))
    return named, findings


def patient_in_file(file: ImageFile, path: Path, about: Annotation | None = None) -> str | None:
    """By the DICOM header, a known kind of name, the file's group, or a name that was altered."""
    in_name = (match[1] for known in _KNOWN_NAMES if (match := known.fullmatch(path.stem)))
    group, label = (about.group, about.given_label) if about else (None, "")
    return file.patient or next(in_name, None) or group or _in_altered_name(path.stem, label)


def _in_altered_name(stem: str, label: str) -> str | None:
    if not (match := _RESPELLED.fullmatch(_ADDED.sub("", stem.lower()))):
        return None
    word, after_word, before_eye = match.groups()
    classes = (label, *(each for task in TASKS.values() for each in task.classes))
    is_class = word and not word.isdigit() and folded(word) in map(folded, classes)
    return after_word if is_class else before_eye


def _by_pattern(
    paths: Sequence[Path], pattern: str | None, roots: Sequence[Path]
) -> tuple[Sequence[str | None], list[Finding]]:
    if not pattern:
        return [None] * len(paths), []
    compiled = re.compile(_composed(pattern))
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
        # macOS writes an accent as a second character, which `\w` does not match.
        if patient := _search(pattern, _composed(spelling)):
            as_written = _search(pattern, spelling) or ""
            return as_written if _composed(as_written) == patient else patient
    return None


def _search(pattern: re.Pattern[str], text: str) -> str | None:
    if not (match := pattern.search(text)):
        return None
    return next(filter(None, (match.groupdict().get("patient"), *match.groups(), match[0])), None)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _spellings(path: Path, roots: Sequence[Path]) -> Iterator[str]:
    yield path.stem
    yield path.name
    yield from (path.relative_to(root).as_posix() for root in roots if path.is_relative_to(root))
