"""The one way from a user's data to a manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedretina.core.errors import DataError, examples
from fedretina.core.progress import Progress, silent
from fedretina.data.flaws import Flaws, find_flaws
from fedretina.data.folders import Labelled
from fedretina.data.manifest import Finding, Manifest
from fedretina.data.screening import Screening, screen
from fedretina.data.sources import LabelledFile, Source, read_source
from fedretina.data.splits import split_up
from fedretina.imaging.picture import Picture
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Labelling, Splitting


@dataclass(frozen=True)
class Dataset:
    """A manifest, and what was found on the way to it."""

    split: Manifest
    screening: Screening
    flaws: Flaws
    source_findings: list[Finding]

    def findings(self) -> list[Finding]:
        return [
            *self.flaws.findings(),
            *self.screening.findings(),
            *self.source_findings,
            *map(Finding, self.split.notes),
        ]

    def manifest(self) -> Manifest:
        findings = self.findings()
        return self.split.replace(
            notes=tuple(finding.note for finding in findings),
            details=tuple(detail for finding in findings for detail in finding.details),
        )


def read_manifest(
    root: Path, reading: Reading, splitting: Splitting, progress: Progress = silent
) -> Manifest:
    """The images of a folder or MedMNIST file, split for training."""
    source = read_source(root, reading, splitting, progress)
    return _usable(assemble(source, reading, splitting, progress)).manifest()


def read_test_images(
    root: Path, reading: Reading, labelling: Labelling, progress: Progress = silent
) -> Manifest:
    """The test split or, if there is none, all of the images."""
    source = read_source(root, reading, labelling, progress)
    splitting = Splitting(task=labelling.task, classes=labelling.classes)
    tested = [(file, told) for file, told in source.files if told.split == "test"]
    rest = [(file, told) for file, told in source.files if tested and told.split != "test"]
    tested = tested or [(file, replace(told, split="test")) for file, told in source.files]
    dataset = _usable(assemble(replace(source, files=tested), reading, splitting, progress))
    if not rest:
        return dataset.manifest()
    # The other images need not be readable: they only show what the test set shares with them.
    others = split_up(_pictures(rest, Screening()), splitting.replace(test_fraction=0.0)).entries
    flaws = find_flaws(dataset.split.entries + others, {}).of_test_set()
    return replace(dataset, flaws=flaws).manifest()


def assemble(source: Source, reading: Reading, splitting: Splitting, progress: Progress) -> Dataset:
    if not reading.frames and (unchosen := volumes_in(source)):
        raise DataError(
            f"{len(unchosen)} file(s) are volumes with one label for all their frames: "
            f"{examples(unchosen)}. The outer frames of a sick eye look healthy, so choose "
            "--frames central:N for the middle N of each, or --frames all."
        )
    files = [(file.with_frames(reading.frames), told) for file, told in source.files]
    screening = screen(
        [file for file, _ in files], source.refused, skip=reading.skip_unreadable, progress=progress
    )
    split = split_up(_pictures(files, screening), splitting)
    return Dataset(split, screening, find_flaws(split.entries, screening.pixels), source.findings)


def volumes_in(source: Source) -> list[Path]:
    return [told.path for file, told in source.files if len(file.pictures) > 1]


def _pictures(
    files: Sequence[LabelledFile], screening: Screening
) -> list[tuple[Picture, Labelled]]:
    return [(p, told) for file, told in files for p in file.pictures if screening.passed(p)]


def _usable(dataset: Dataset) -> Dataset:
    if not dataset.split.entries:
        raise dataset.screening.nothing_passed()
    return dataset
