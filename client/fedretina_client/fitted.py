"""Chooses the images that a trained model may fairly be scored on."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from fedretina.core.errors import how_many
from fedretina.core.progress import Progress, silent
from fedretina.core.storage import cache_root, write_atomically
from fedretina.data.dataset import read_test_images
from fedretina.data.manifest import Manifest
from fedretina.learning.model import ModelCard
from fedretina.results.tables import SPLIT, read_fitted, write_split
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Labelling
from fedretina_client.prepared import FILE_NAME, read_frozen


def keep_record(
    folder: Path, run_id: str, site: str, manifest: Manifest, classes: Sequence[str]
) -> None:
    """Writes what a site gave to a run into its results, where this user's commands find it."""
    write_split(folder, {site: manifest}, classes)
    place = os.fsencode(folder.absolute())
    with suppress(OSError):
        write_atomically(_pointers(run_id) / hashlib.sha256(place).hexdigest(), place)


def _pointers(run_id: str) -> Path:
    # The id may come from a stranger's model file, so it names no path.
    name = hashlib.sha256(run_id.encode()).hexdigest()
    return platformdirs.user_data_path("fedretina") / "runs" / name


def fitted_images(run_id: str, run: Path | None) -> set[str] | None:
    """The digests of the images that a run trained or chose on, if this machine knows them."""
    if run and (run / SPLIT).is_file():
        return read_fitted(run)
    places = [Path(os.fsdecode(pointer.read_bytes())) for pointer in _pointers(run_id).glob("*")]
    if records := [read_fitted(place) for place in places if (place / SPLIT).is_file()]:
        return set().union(*records)
    # A deployed run's split stays with each of its sites.
    kept = [
        path for path in cache_root().glob(f"sites/*/*/{FILE_NAME}") if path.parent.name == run_id
    ]
    manifests = [read_frozen(path.parent).manifest for path in kept]
    fitted = {e.picture.digest for manifest in manifests for e in manifest.of_split("train", "val")}
    return fitted if manifests else None


def unseen_images(
    root: Path,
    reading: Reading,
    card: ModelCard,
    run: Path | None = None,
    progress: Progress = silent,
) -> tuple[Manifest, int]:
    """The folder's test images less those that the model was fitted on, and how many those are."""
    manifest = read_test_images(
        root, reading, Labelling(task=card.task, classes=card.classes), progress
    )
    fitted = fitted_images(card.run_id, run)
    if fitted is None:
        note = "Nothing here tells which images the model was fitted on, so none was left out."
        return manifest.replace(notes=(*manifest.notes, note)), 0
    unseen = tuple(entry for entry in manifest.entries if entry.picture.digest not in fitted)
    left_out = len(manifest.entries) - len(unseen)
    notes = [
        how_many(
            left_out, "image[s] [was|were] left out, because the model was fitted on [it|them]."
        )
    ]
    return manifest.replace(
        entries=unseen, notes=(*manifest.notes, *notes * bool(left_out))
    ), left_out
