"""Named sets of settings."""

from collections.abc import Mapping

PRESETS: Mapping[str, Mapping[str, object]] = {
    # The text of the OCT paper.
    "oct-paper": {
        "task": "oct",
        "model": "resnet18",
        "preprocess": "resize",
        "features": "final",
        "standardize": False,
        "balance": False,
        "strategy": "fedprox",
        "clients": 10,
        "fraction": 0.5,
        "rounds": 100,
        "local_epochs": 2,
        "lr": 0.01,
        "batch_size": 64,
        "mu": 0.2,
    },
}
