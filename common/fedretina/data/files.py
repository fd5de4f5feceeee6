"""Finds the image files below a folder, and identifies each by its content."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from fedretina.data.manifest import Picture
from fedretina.data.sheets import TABLE_SUFFIXES
from fedretina.errors import DataError
from fedretina.machine import usable_cores
from fedretina.synthetic import SYNTHETIC_MARK

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff"})
_HEADER_BYTES = 1024
_FILES_PER_TASK = 256


@dataclass(frozen=True)
class Listing:
    root: Path
    images: list[Path]
    tables: list[Path]


def image_files(root: Path) -> list[Path]:
    return list_folder(root).images


def list_folder(root: Path) -> Listing:
    if not root.is_dir():
        state = "is not a folder" if root.exists() else "does not exist"
        raise DataError(f"{root} {state}. Give the folder that holds the images.")
    everything = list(_walk(root, frozenset()))
    files = [path for path in everything if path.suffix.lower() in IMAGE_SUFFIXES]
    if not files:
        raise DataError(f"{root} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    return Listing(root, files, [p for p in everything if p.suffix.lower() in TABLE_SUFFIXES])


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:  # A link back up the tree.
        return
    try:
        children = sorted(os.scandir(folder), key=lambda child: child.name)
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from None
    for child in children:
        if child.name.startswith((".", "~$")) or child.name == "__MACOSX":
            continue
        if child.is_dir():
            yield from _walk(folder / child.name, ancestors | {real})
        else:
            yield folder / child.name


def identify(paths: Sequence[Path]) -> list[Picture]:
    failures: dict[str, str] = {}

    def read(batch: Sequence[Path]) -> list[Picture]:
        pictures = []
        for path in batch:
            try:
                content = path.read_bytes()
            except OSError as error:
                failures[str(path)] = str(error.strerror)
                continue
            synthetic = SYNTHETIC_MARK in content[:_HEADER_BYTES]
            pictures.append(Picture(str(path), hashlib.sha256(content).hexdigest(), synthetic))
        return pictures

    batches = [paths[i : i + _FILES_PER_TASK] for i in range(0, len(paths), _FILES_PER_TASK)]
    with ThreadPoolExecutor(usable_cores()) as pool:
        pictures = [picture for batch in pool.map(read, batches) for picture in batch]
    if failures:
        raise unreadable(failures)
    return pictures


def unreadable(reasons: Mapping[str, str]) -> DataError:
    listing = "".join(f"\n  {path}: {reason}" for path, reason in sorted(reasons.items()))
    return DataError(f"{len(reasons)} image(s) cannot be read. Replace or remove them:{listing}")
