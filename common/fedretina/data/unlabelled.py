"""The pictures in files and folders, for commands that need no labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedretina.core.errors import DataError
from fedretina.core.progress import Progress, silent
from fedretina.data.contents import Contents, survey
from fedretina.data.files import list_path
from fedretina.data.manifest import Eye, Finding
from fedretina.data.medmnist import pictures_in
from fedretina.data.patients import find_eye, patient_in_file
from fedretina.data.screening import screen
from fedretina.imaging.picture import Picture
from fedretina.settings.reading import Decoding


@dataclass(frozen=True)
class Unlabelled:
    # In the order given. A volume's frames follow each other.
    pictures: list[Picture]
    findings: list[Finding]
    # For each picture, and empty where neither its header nor its path tells.
    patients: list[str]
    eyes: list[Eye]


def read_unlabelled(
    paths: Sequence[Path], decoding: Decoding, progress: Progress = silent
) -> Unlabelled:
    """Takes every frame of a volume, unless `decoding` chooses some."""
    for path in paths:
        if not path.exists():
            raise DataError(f"{path} does not exist. Give image files, or folders of them.")
    skip = decoding.skip_unreadable
    listings = [list_path(path, skip_unreadable=skip) for path in paths]
    surveyed = iter(survey([image for listing in listings for image in listing.images], progress))
    files: list[tuple[Contents, str, Eye]] = []
    for listing in listings:
        for path in listing.images:
            file = next(surveyed).with_frames(decoding.frames)
            eye = find_eye(path, [listing.root], file.columns)
            files.append((file, patient_in_file(file, path) or "", eye))
        for archive in [] if listing.images else listing.archives:
            files += ((image, "", "") for split in pictures_in(archive).values() for image in split)
    refused = {path: reason for listing in listings for path, reason in listing.refused().items()}
    screening = screen([file for file, _, _ in files], refused, skip=skip, progress=progress)
    kept = [
        (p, patient, eye)
        for file, patient, eye in files
        for p in file.pictures
        if screening.passed(p)
    ]
    if not kept:
        raise screening.nothing_passed()
    pictures, patients, eyes = zip(*kept, strict=True)
    return Unlabelled(list(pictures), screening.findings(), list(patients), list(eyes))
