"""The page of `study robustness`: the fundus paper's figures 3 to 6."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedretina.metrics.figures import TOO_FEW, Json
from fedretina.report import charts
from fedretina.report.blocks import Cell, Page, Plot, Section, Table
from fedretina.report.estimates import Estimate, change, estimate
from fedretina.report.studies.study import Study
from fedretina.report.words import FIGURES, change_in, counted, listed, shift_name
from fedretina.results.documents import read_supported

_KEY = ("scope", "strategy", "partition", "seed")
_CHANGES = {"auc_drop": "auc", "ece_change": "ece_sweep"}
_LEGEND = (
    " Dots are this study's, with 95% intervals. Grey bars span the published results of that "
    "model's family, which come from other images."
)


@dataclass(frozen=True)
class _Run:
    name: str
    shifts: Mapping[str, Json]
    published: Json

    @property
    def clean_auc(self) -> float:
        return float(self.shifts["clean"]["auc"])

    def measured(self, metric: str, shift: str) -> Estimate:
        """A drop is given as the change that it is."""
        if metric in _CHANGES:
            return change(self.shifts[shift], _CHANGES[metric])
        return estimate(self.shifts[shift], metric)

    def published_range(self, metric: str, shift: str) -> list[float] | None:
        bounds = self.published.get(metric, {}).get(shift)
        return bounds and sorted(0 - b if metric == "auc_drop" else b for b in bounds)


def robustness_page(study: Study) -> Page:
    runs, tables = _runs(study), study.tables()
    shifts = [shift for shift in runs[0].shifts if shift != "clean"]

    def by_shift(name: str, caption: str, metric: str) -> Plot:
        return _plot(name, caption, runs, [(metric, shift) for shift in shifts])

    clean = "AUC: higher is better. Calibration error (ECE sweep): lower is better."
    parts: dict[str, list[Plot | Table]] = {
        "Unaltered images": [
            _plot("figure-3", clean, runs, [("auc", "clean"), ("ece_sweep", "clean")]),
            tables["figure-3"],
        ],
        "Images with a fault": [
            by_shift("figure-4-auc", "AUC under each fault; higher is better.", "auc"),
            by_shift("figure-4-ece", "Calibration error; lower is better.", "ece_sweep"),
            tables["figure-4"],
        ],
        "What each fault does to the AUC": [
            by_shift("figure-5", "Below zero is worse. The paper has the other sign.", "auc_drop"),
            _auc_changes(runs, shifts),
        ],
        "What each fault does to calibration": [
            by_shift("figure-6", "Above zero is worse.", "ece_change"),
            tables["figure-6"],
        ],
    }
    sections = [
        Section(f"{title} (the paper's figure {number})", blocks)
        for number, (title, blocks) in enumerate(parts.items(), start=3)
    ]
    return study.page("Which models survive poor images", _summary(study, runs, shifts), sections)


def _auc_changes(runs: Sequence[_Run], shifts: Sequence[str]) -> Table:
    rows: list[list[Cell]] = [
        [
            *(run.name, shift_name(shift), run.measured("auc_drop", shift)),
            Estimate(None, run.published_range("auc_drop", shift), signed=True).span,
        ]
        for run in runs
        for shift in shifts
    ]
    caption = (
        "AUC with the fault less AUC without it, with 95% intervals. The file figure-5.csv has "
        "these as drops, like the paper."
    )
    return Table("changes", caption, ["Model", "Fault", change_in("auc"), "Published range"], rows)


def _runs(study: Study) -> list[_Run]:
    families = {row["model"]: row["family"] for row in study.results()}
    varied = [key for key in _KEY if len(study.values_of(key)) > 1]

    def name(row: Mapping[str, str]) -> str:
        model = re.sub(r"^microsoft/|[-_]patch\d.*", "", row["model"])
        words = {"scope": "tuned" if row["scope"] == "all" else row["scope"]}
        words["seed"] = f"seed {row['seed']}"
        details = ", ".join(filter(None, (words.get(key, row[key]) for key in varied)))
        return f"{model} ({details})" if details else model

    return [
        _Run(
            name(run),
            read_supported(result.folder / "robustness")["shifts"],
            study.about["published"].get(families[run["model"]], {}),
        )
        for run, result in study.runs
    ]


def _summary(study: Study, runs: Sequence[_Run], shifts: Sequence[str]) -> list[str]:
    if any(run.measured("auc", "clean").value is None for run in runs):
        return ["The test images are all of one class, so the models cannot be compared."]
    if any(run.measured("auc", "clean").too_few for run in runs):
        return [f"There are {TOO_FEW} to compare the models, or to tell what the faults cost."]
    best = max(runs, key=lambda run: run.clean_auc)
    kind = "synthetic test images" if study.about["synthetic"] else "test images"
    sentences = [
        f"On {best.shifts['clean']['n']} unaltered {kind}, the highest AUC was "
        f"{best.measured('auc', 'clean')}, by {best.name}."
    ]
    total = counted(len(runs), "run")
    for shift in shifts:
        changes = {run.name: run.measured("auc_drop", shift) for run in runs}
        worst = min(changes, key=lambda name: changes[name].value or 0)
        harmed = sum(moved.direction < 0 for moved in changes.values())
        sentences.append(
            f"With {shift_name(shift)}, AUC fell measurably in {harmed} of {total}. The "
            f"worst change was {changes[worst]}, by {worst}."
        )
    low, _ = best.measured("auc", "clean").bounds or (1, 1)
    if close := [run.name for run in runs if run is not best and run.clean_auc >= low]:
        sentences.append(f"The AUC of {listed(close)} lies within the best model's interval.")
    return sentences


def _plot(name: str, caption: str, runs: Sequence[_Run], parts: Sequence[tuple[str, str]]) -> Plot:
    """A panel for each metric and shift. Those of one metric have the same scale."""
    here = {part: [run.measured(*part) for run in runs] for part in parts}
    paper = {part: [run.published_range(*part) for run in runs] for part in parts}
    panels = []
    for metric, shift in parts:
        alike = [part for part in parts if part[0] == metric]
        ranges = [Estimate(None, bounds) for part in alike for bounds in paper[part]]
        what = change_in(_CHANGES[metric]) if metric in _CHANGES else FIGURES[metric]
        panels.append(
            charts.forest(
                f"{what}, {shift_name(shift)}",
                [run.name for run in runs],
                {"here": here[metric, shift]},
                ranges=("published range", paper[metric, shift]),
                limits=charts.span_of(*(here[part] for part in alike), ranges),
            )
        )
    return Plot(name, caption + _LEGEND, panels)
