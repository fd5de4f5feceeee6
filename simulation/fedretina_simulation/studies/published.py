"""The figures that the two papers report, and how a study's setting differs from theirs."""

import math
from collections.abc import Sequence

from fedretina.data.manifest import SPLITS
from fedretina.settings.fields import as_typed, flag
from fedretina.settings.presets import PRESETS
from fedretina_simulation.studies.plan import Cell

# Table 1 of the OCT paper: test accuracy in percent, as mean and s.d. over three seeds.
OCT_ACCURACY = {
    "fedavg": {"iid": (98.93, 0.05), "shards:3": (88.32, 2.30), "shards:2": (87.22, 5.97)},
    "fedprox": {"iid": (98.80, 0.10), "shards:3": (91.01, 2.51), "shards:2": (90.57, 3.09)},
    "pooled": {"": (98.93, 0.27)},
}
_OCT_STEPS_PER_ROUND = 262

FUNDUS_MODELS = (
    *(f"resnet{depth}" for depth in (50, 101, 152)),
    *(f"swin_{size}_patch4_window7_224" for size in ("tiny", "small", "base", "large")),
    *(f"mixer_{size}16_224" for size in "bl"),
)
# Sections 3.1 to 3.3 of the fundus paper: the lowest and highest value over each family's sizes.
FUNDUS_RANGES = {
    "resnet": {
        "auc": {
            "clean": (0.889, 0.904),
            "light": (0.834, 0.849),
            "blur": (0.821, 0.860),
            "artifact": (0.839, 0.865),
        },
        "ece_sweep": {
            "clean": (0.012, 0.034),
            "light": (0.027, 0.050),
            "blur": (0.019, 0.043),
            "artifact": (0.043, 0.103),
        },
        "auc_drop": {"light": (0.041, 0.059), "blur": (0.030, 0.083), "artifact": (0.025, 0.054)},
        "ece_change": {"light": (0.014, 0.017), "blur": (0.001, 0.031), "artifact": (0.026, 0.069)},
    },
    "swin": {
        "auc": {
            "clean": (0.912, 0.923),
            "light": (0.871, 0.887),
            "blur": (0.881, 0.918),
            "artifact": (0.891, 0.911),
        },
        "ece_sweep": {
            "clean": (0.012, 0.023),
            "light": (0.030, 0.033),
            "blur": (0.023, 0.042),
            "artifact": (0.046, 0.060),
        },
        "auc_drop": {"light": (0.028, 0.049), "blur": (0.005, 0.037), "artifact": (0.012, 0.027)},
        "ece_change": {"light": (0.009, 0.018), "blur": (0.005, 0.030), "artifact": (0.028, 0.045)},
    },
    "mixer": {
        "auc": {
            "clean": (0.812, 0.831),
            "light": (0.725, 0.753),
            "blur": (0.785, 0.812),
            "artifact": (0.792, 0.820),
        },
        "ece_sweep": {
            "clean": (0.023, 0.026),
            "light": (0.060, 0.065),
            "blur": (0.036, 0.054),
            "artifact": (0.027, 0.043),
        },
        "auc_drop": {"light": (0.078, 0.086), "blur": (0.019, 0.027), "artifact": (0.011, 0.019)},
        "ece_change": {"light": (0.034, 0.042), "blur": (0.014, 0.028), "artifact": (0.001, 0.020)},
    },
}


def family_of(model: str) -> str | None:
    name = model.removeprefix("microsoft/")
    return next((family for family in FUNDUS_RANGES if name.startswith(family)), None)


def oct_differences(cells: Sequence[Cell]) -> list[str]:
    stepping = [c for c in cells if c.partition and c.settings.rounds] or cells
    cell, settings = stepping[0], stepping[0].settings
    train, val, test = _sizes(cell)
    steps = settings.local_epochs * math.ceil(train / len(cell.sites) / settings.batch_size)
    return [
        f"There are {train} training and {test} test images; the paper has 83,484 and 968.",
        "The paper's test patients largely recur in its training set, which inflates accuracy."
        + (" No patient does here." if not _patients_recur(cell) else " Some do here too."),
        f"A site takes {steps} steps a round; the paper's take {_OCT_STEPS_PER_ROUND}.",
        *_other_settings(cell, "oct-authors", "The authors' code", {"strategy", "micro_batch"}),
        f"The round is chosen on {val} images of held-out patients; the authors choose on 32.",
        "Sites train on all their images; the authors' train on the first 85%.",
        "Where BatchNorm trains, its statistics are averaged; the authors keep one site's.",
    ]


def fundus_differences(cells: Sequence[Cell]) -> list[str]:
    cell = max(cells, key=lambda each: each.settings.scope == "all")
    train, _, test = _sizes(cell)
    heads = "A head is solved on a frozen backbone; the paper tunes every layer."
    return [
        f"There are {train} training and {test} test images; the paper has 28,100 and 3,513, "
        "from EyePACS.",
        "The paper splits by image, so most of its test eyes have their fellow eye in training.",
        *[heads] * any(each.settings.scope == "head" for each in cells),
        *_other_settings(cell, "fundus-paper", "The paper", {"model", "strategy", "local_epochs"}),
        f"BatchNorm sees {cell.settings.micro_batch} images at once, not a whole batch.",
        "Clean and shifted images take one route; in the authors' code only shifted ones are "
        "framed and saved as JPEG.",
        "Each model has its own weights' normalisation; the authors use ImageNet's for all.",
    ]


def _sizes(cell: Cell) -> list[int]:
    sites = cell.sites.values()
    return [sum(len(site.of_split(split)) for site in sites) for split in SPLITS]


def _patients_recur(cell: Cell) -> bool:
    entries = [entry for site in cell.sites.values() for entry in site.entries]
    tested = {entry.patient for entry in entries if entry.split == "test"}
    return any(entry.patient in tested for entry in entries if entry.split != "test")


def _other_settings(cell: Cell, preset: str, whose: str, varied: set[str]) -> list[str]:
    changed = [
        f"{flag(field)} {as_typed(value)} (here {as_typed(getattr(cell.settings, field))})"
        for field, value in PRESETS[preset].items()
        if field not in varied and getattr(cell.settings, field) != value
    ]
    return [f"{whose} has {', '.join(changed)}."] if changed else []
