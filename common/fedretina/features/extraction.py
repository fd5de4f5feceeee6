"""Runs image files through a backbone, on every core at once."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import torch

from fedretina.data.files import unreadable
from fedretina.data.manifest import Picture
from fedretina.imaging.decode import UnreadableImageError, read_pixels
from fedretina.imaging.preprocess import SIDE, preprocess
from fedretina.machine import usable_cores
from fedretina.models.network import Network
from fedretina.progress import Progress
from fedretina.records import Array

if TYPE_CHECKING:
    from fedretina.features.cache import FeatureCache

_BATCH = {"cpu": 8, "cuda": 64}
_ROWS_PER_WRITE = 128


def extract(
    cache: "FeatureCache", pictures: Sequence[Picture], device: str, progress: Progress
) -> Iterator[tuple[list[Picture], Array]]:
    """Yields pictures with their rows as they are done, then names all that were unreadable."""
    progress("Reading images", 0, len(pictures))
    network = Network.load(cache.backbone, device)
    size = _BATCH[network.device.type]
    failures: dict[str, str] = {}

    def run(batch: Sequence[Picture]) -> tuple[list[Picture], Array]:
        # A full batch on one thread, always: the last bits of a row depend on both.
        inputs = np.zeros((size, SIDE, SIDE, 3), np.uint8)
        read: list[Picture] = []
        for picture in batch:
            try:
                inputs[len(read)] = preprocess(read_pixels(picture), cache.preprocess)
                read.append(picture)
            except UnreadableImageError as error:
                failures[picture.path] = str(error)
        with torch.inference_mode(), network.computing_in(cache.precision):
            return read, network.features(torch.from_numpy(inputs))[: len(read)].cpu().numpy()

    batches = [pictures[start : start + size] for start in range(0, len(pictures), size)]
    done: list[Picture] = []
    rows: list[Array] = []
    with _single_threaded_workers() as pool:
        for number, (read, values) in enumerate(pool.map(run, batches), start=1):
            done += read
            rows.append(values)
            progress("Reading images", min(number * size, len(pictures)), len(pictures))
            if len(done) >= _ROWS_PER_WRITE or (done and number == len(batches)):
                yield done, np.concatenate(rows)
                done, rows = [], []
    if failures:
        raise unreadable(failures)


@contextmanager
def _single_threaded_workers() -> Iterator[ThreadPoolExecutor]:
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(usable_cores(), initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
