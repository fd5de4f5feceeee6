"""Who an image belongs to."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedretina.core.errors import DataError, examples, how_many
from fedretina.data.contents import Contents
from fedretina.data.folders import Labelled
from fedretina.data.manifest import Finding

_KNOWN_NAMES = (
    re.compile(r"[^\W\d_]+-(\d+)-\d+"),  # Kermany: DME-4021-7
    re.compile(r"(\d+)_(?:left|right)", re.IGNORECASE),  # EyePACS: 4021_left
)


def find_patients(
    images: Sequence[tuple[Contents, Labelled]], pattern: str | None, roots: Sequence[Path]
) -> tuple[list[str | None], list[Finding]]:
    """By the user's pattern, the table, the DICOM header, a known kind of name, or the folder."""
    if not pattern:
        return [_patient(file, told) for file, told in images], []
    compiled = re.compile(pattern)
    matched = [_match(compiled, told.path, roots) for _, told in images]
    missed = [told.path for (_, told), found in zip(images, matched, strict=True) if not found]
    if not any(matched):
        raise DataError(
            f"--patient-pattern '{pattern}' fits no file's name, such as {examples(missed)}. "
            r"For P17_left.png, '(P\d+)_' finds the patient P17."
        )
    unfit = Finding(
        how_many(len(missed), "file[s] do[es|] not fit --patient-pattern."),
        (f"No fit: {examples(missed)}",),
    )
    patients = [found or _patient(*image) for found, image in zip(matched, images, strict=True)]
    return patients, [unfit] if missed else []


def _patient(file: Contents, told: Labelled) -> str | None:
    return told.patient or file.patient or _in_name(told.path.stem) or told.subfolder


def _in_name(stem: str) -> str | None:
    return next((match[1] for known in _KNOWN_NAMES if (match := known.fullmatch(stem))), None)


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
