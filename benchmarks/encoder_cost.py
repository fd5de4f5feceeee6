"""What settings cost: images read in a second, and the bytes that one site sends in training.

Variants are as in `cross_validation`. The bytes do not depend on the number of images.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.cross_validation import settings_of
from fedretina.core.machine import usable_cores
from fedretina.core.progress import silent
from fedretina.core.seeding import stable_hash
from fedretina.data.manifest import Manifest
from fedretina.encoders.backbone import pretrained
from fedretina.features.cache import samples_of
from fedretina.features.extraction import extract
from fedretina.results.folder import resumable
from fedretina.settings.run import Settings
from fedretina_client.prepared import cache_for
from fedretina_simulation.local_runs import run_locally
from fedretina_simulation.runners import in_this_process
from fedretina_simulation.sites import folder_sites


def images_a_second(settings: Settings, manifest: Manifest) -> float:
    """From the file to its features. A short pass is subtracted, and with it loading the model."""
    cache, samples = (
        cache_for(pretrained(settings.model), settings),
        samples_of(manifest.pictures()),
    )

    def seconds(images: int) -> float:
        started = time.perf_counter()
        list(extract(cache.backbone, cache.pipeline, samples[:images], ["features"], "cpu", silent))
        return time.perf_counter() - started

    few = 8 * usable_cores()
    seconds(few)
    return 4 * few / (seconds(5 * few) - seconds(few))


def bytes_sent(settings: Settings, manifest: Manifest) -> int:
    drawn = sorted(manifest.of_split("train"), key=lambda e: stable_hash(e.picture.digest))[:64]
    entries = tuple(replace(e, split="train" if n % 4 else "val") for n, e in enumerate(drawn))
    with tempfile.TemporaryDirectory() as folder:
        with resumable(run := Path(folder, "run"), resume=True) as workspace:
            sites = {"site": manifest.replace(entries=entries)}
            run_locally(in_this_process, settings, sites, workspace, silent)
        rounds = (run / "rounds.jsonl").read_text().splitlines()
    return sum(json.loads(line)["bytes_received"] for line in rounds)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.encoder_cost", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("variants", nargs="+")
    parser.add_argument("--task", default="oct")
    given = parser.parse_args()
    print("| Variant | Images a second | MB sent |\n|---|---|---|")
    for variant in given.variants:
        settings = settings_of(variant, given.data, given.task)
        (manifest,) = folder_sites(settings).values()
        speed, sent = images_a_second(settings, manifest), bytes_sent(settings, manifest)
        print(f"| {variant} | {speed:.1f} | {sent / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()
