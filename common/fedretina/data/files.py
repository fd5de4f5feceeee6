"""Finds the image files below a folder."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fedretina.core.errors import DataError, examples
from fedretina.core.ownership import is_workspace
from fedretina.data.outputs import is_predictions_table, outputs_in
from fedretina.data.tables import TABLE_SUFFIXES
from fedretina.imaging.decode import DICOM_START_BYTES, is_dicom

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff"}
    | {".webp", ".dcm", ".dicom"}
)
# These hold patients' pictures too, so passing over them would lose data without a word.
_VENDOR_SUFFIXES = frozenset(
    {".e2e", ".fda", ".fds", ".img", ".oct", ".sdb", ".vol"}
    | {".arw", ".avif", ".cr2", ".cr3", ".dng", ".heic", ".heif", ".nef"}
)
_EXPORT = "DICOM, PNG, TIFF or JPEG, with the device's own software"
_CLUTTER = frozenset({"__macosx", "$recycle.bin", "@eadir", "dicomdir"})


@dataclass(frozen=True)
class Listing:
    root: Path
    images: list[Path] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    archives: list[Path] = field(default_factory=list)
    vendor_files: list[Path] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)

    def refused(self) -> dict[str, str]:
        reason = f"it is in a vendor's own format; export it as {_EXPORT}"
        return {str(path): reason for path in self.vendor_files}


def list_folder(root: Path, *, skip_unreadable: bool = False) -> Listing:
    if not root.is_dir():
        state = "is not a folder" if root.exists() else "does not exist"
        raise DataError(f"{root} {state}. Give the folder that holds the images.")
    listing = _sorted_out(root, skip_unreadable)
    if not listing.images and not listing.archives:
        raise DataError(
            f"{root} holds no images: no JPEG, PNG, TIFF, BMP, DICOM or MedMNIST .npz file."
        )
    return listing


def list_path(path: Path, *, skip_unreadable: bool = False) -> Listing:
    """A folder's files, or a file that the user named, whatever its extension."""
    if not path.is_file():
        return list_folder(path, skip_unreadable=skip_unreadable)
    with path.open("rb") as file:
        if file.read(4) == b"PK\x03\x04":
            return Listing(path, archives=[path])
    if path.suffix.lower() in _VENDOR_SUFFIXES and not _looks_like_dicom(path):
        if not skip_unreadable:
            raise _in_vendor_format([path])
        return Listing(path, vendor_files=[path])
    return Listing(path, [path])


def files_read(path: Path) -> Iterator[Path]:
    """Every file below `path` that a listing would look at. One that fails says so itself."""
    with suppress(DataError):
        yield from _walk(path, [])


def _sorted_out(root: Path, skip_unreadable: bool) -> Listing:
    listing = Listing(root)
    for path in _walk(root, listing.folders):
        suffix = path.suffix.lower()
        if suffix in TABLE_SUFFIXES:
            if not is_predictions_table(path):
                listing.tables.append(path)
        elif suffix in IMAGE_SUFFIXES or _looks_like_dicom(path):
            listing.images.append(path)
        elif suffix in _VENDOR_SUFFIXES:
            listing.vendor_files.append(path)
        elif suffix == ".npz":
            listing.archives.append(path)
    if listing.vendor_files and not (skip_unreadable and listing.images):
        raise _in_vendor_format(listing.vendor_files)
    return listing


def _in_vendor_format(files: Sequence[Path]) -> DataError:
    kinds = Counter(path.suffix.lower() for path in files)
    return DataError(
        f"{len(files)} file(s) are in a vendor's own format "
        f"({', '.join(f'{count} {suffix}' for suffix, count in sorted(kinds.items()))}), which "
        f"cannot be read: {examples(files)}. Export their pictures as {_EXPORT}. Then move them "
        "away, or add --skip-unreadable."
    )


def _looks_like_dicom(path: Path) -> bool:
    """A DICOM file often has no extension, or a name that is all dots and digits."""
    try:
        with path.open("rb") as file:
            return is_dicom(file.read(DICOM_START_BYTES))
    except OSError:
        # It may well be one, and is then named among the unreadable files.
        return not path.suffix


def _walk(
    folder: Path,
    entered: list[Path],
    ancestors: tuple[str, ...] = (),
    outputs: frozenset[str] = frozenset(),
) -> Iterator[Path]:
    """`outputs` are the files that fedretina wrote, as far as the folders above know them."""
    linked = not ancestors or folder.is_symlink()
    real = str(folder.resolve()) if linked else ancestors[-1].rstrip(os.sep) + os.sep + folder.name
    if real in ancestors:  # A link back up the tree.
        return
    try:
        children = sorted(os.scandir(folder), key=lambda child: child.name)
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from None
    if own := outputs_in(folder, [child.name for child in children], given=not ancestors):
        outputs |= {str(folder / name) for name in own}
    # A result's folder, such as `test_run`, is no split of the data.
    if ancestors and not outputs:
        entered.append(folder)
    for child in children:
        if child.name.startswith((".", "~$")) or child.name.lower() in _CLUTTER:
            continue
        path = folder / child.name
        if outputs and str(path) in outputs:
            continue
        # A broken link is kept, to be reported. A pipe is not: reading it would never end.
        if child.is_symlink() and not path.exists():
            yield path
        elif child.is_dir():
            if not (child.name.endswith(".partial") and is_workspace(path)):
                yield from _walk(path, entered, (*ancestors, real), outputs)
        elif child.is_file():
            yield path
