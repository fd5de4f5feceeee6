"""What the harness asks of a federated baseline, and what the baseline leaves behind."""

import csv
import json
import os
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

WIDTH = 512


@dataclass(frozen=True)
class Job:
    out: str
    # fedretina's split.csv or, for the hand-cached app, a folder with a file per site.
    data: str
    classes: list[str]
    sites: list[str]
    sampled: int
    rounds: int
    local_epochs: int
    batch_size: int
    lr: float
    mu: float

    def training_images(self, site: int) -> list[tuple[str, int]]:
        with Path(self.data).open(newline="", encoding="utf-8") as file:
            return [
                (row["path"], self.classes.index(row["label"]))
                for row in csv.DictReader(file)
                if row["site"] == self.sites[site] and row["split"] == "train"
            ]

    def note_trained(self, number: int, site: int) -> None:
        """Tells the harness which sites the stock strategy drew, and when each finished."""
        with Path(self.out, "trained.jsonl").open("a") as file:
            file.write(json.dumps({"round": number, "site": site, "time": time.time()}) + "\n")

    def save_head(self, weight: np.ndarray, bias: np.ndarray) -> None:
        np.savez(Path(self.out, "head.npz"), weight=weight, bias=bias)


@cache
def current_job() -> Job:
    """From the environment, which every process of a simulation or a deployment inherits."""
    return Job(**json.loads(Path(os.environ["PEER_JOB"]).read_text()))
