"""Times reading a data set's manifest at several sizes: `python benchmarks/listing.py 85000`."""

import io
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from PIL import Image

from fedretina.data.dataset import read_manifest
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Splitting
from fedretina.settings.tasks import TASKS

IMAGES_PER_PATIENT = 20


def write_data(root: Path, count: int) -> None:
    """Distinct, tiny JPEG files in Kermany's layout, and a table that lists them."""
    jpeg, classes = io.BytesIO(), TASKS["oct"].classes
    Image.new("L", (8, 8)).save(jpeg, "JPEG")
    for name in classes:
        (root / "images" / name).mkdir(parents=True)
    with (root / "table.csv").open("w") as table:
        table.write("image,label,patient,site\n")
        for number in range(count):
            patient, index = divmod(number, IMAGES_PER_PATIENT)
            label = classes[patient % len(classes)]
            stem = f"{label}-{patient}-{index}"
            (root / "images" / label / f"{stem}.jpeg").write_bytes(jpeg.getvalue() + stem.encode())
            table.write(f"{stem},{label},{patient},site {patient % 10}\n")


def measure(images: Path, table: Path | None) -> str:
    start, cpu_start = time.perf_counter(), time.process_time()
    manifest = read_manifest(images, Reading(labels=table), Splitting())
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 10**6
    source = "a table" if table else "class folders"
    return f"| {len(manifest.entries):,} | {source} | {seconds:.1f} | {cpu:.1f} | {peak:.0f} |"


def main() -> None:
    print("| Files | Labels | Seconds | CPU seconds | Peak MB |")
    for count in map(int, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            write_data(root, count)
            for table in (None, root / "table.csv"):
                # A process of its own, so that the peak is this measurement's alone.
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    print(process.submit(measure, root / "images", table).result(), flush=True)


if __name__ == "__main__":
    main()
