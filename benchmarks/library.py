"""The few ways in which the harness enters fedretina's library."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedretina.encoders.backbone import pretrained
from fedretina.features.cache import FeatureCache, samples_of
from fedretina.imaging.picture import Picture
from fedretina.learning.examples import Examples
from fedretina.settings.run import Settings, compose

Labelled = list[tuple[Picture, int]]


def paper_settings(**changes: object) -> Settings:
    return compose({"partition": "shards:2", "device": "cpu", **changes}, preset="oct-paper")


def feature_cache(settings: Settings) -> FeatureCache:
    return FeatureCache(pretrained(settings.model), settings.pipeline(fixed_size=False))


def examples_of(images: Labelled, settings: Settings) -> Examples:
    cache, samples = feature_cache(settings), samples_of([picture for picture, _ in images])
    cache.fill(samples, "cpu")
    labels = np.array([label for _, label in images], np.int64)
    return Examples(cache.rows(samples, settings.features), labels)


def read_split(path: Path, classes: Sequence[str]) -> tuple[dict[str, Labelled], Labelled]:
    """Each site's training images, in the file's order, and all test images."""
    train: dict[str, Labelled] = {}
    test: Labelled = []
    for row in read_csv(path):
        image = Picture(row["path"], row["sha256"]), classes.index(row["label"])
        if row["split"] == "train":
            train.setdefault(row["site"], []).append(image)
        elif row["split"] == "test":
            test.append(image)
    return train, test


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def round_seconds(run: Path) -> list[float]:
    return [json.loads(line)["seconds"] for line in (run / "rounds.jsonl").read_text().splitlines()]


def metrics_of(run: Path) -> dict[str, Any]:
    return dict(json.loads((run / "metrics.json").read_text()))


def training_images(run: Path) -> dict[str, int]:
    sites = metrics_of(run)["sites"]
    return {name: sum(site["images"]["train"].values()) for name, site in sites.items()}
