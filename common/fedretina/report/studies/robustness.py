"""The page of `study robustness`: the fundus paper's figures 3 to 6."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from fedretina.metrics.figures import TOO_FEW, Json
from fedretina.report import charts
from fedretina.report.blocks import Block, Page, Plot, Section
from fedretina.report.estimates import Estimate, estimate
from fedretina.report.studies.study import Study
from fedretina.report.words import FIGURES, counted, listed, shift_name
from fedretina.results.documents import read_supported

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KEY = ("scope", "strategy", "partition", "seed")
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
        return estimate(self.shifts[shift], metric)


def robustness_page(study: Study) -> Page:
    runs, tables = _runs(study), study.tables()
    shifts = [shift for shift in runs[0].shifts if shift != "clean"]

    def plot(name: str, caption: str, panels: Sequence[tuple[str, str]]) -> Plot:
        height = charts.height_for(len(runs), 0.27)
        return Plot(name, caption + _LEGEND, height, partial(_draw, runs, panels))

    def by_shift(name: str, caption: str, metric: str) -> Plot:
        return plot(name, caption, [(metric, shift) for shift in shifts])

    clean = "AUC: higher is better. Calibration error (ECE sweep): lower is better."
    plots: dict[str, list[Block]] = {
        "Unaltered images": [plot("figure-3", clean, [("auc", "clean"), ("ece_sweep", "clean")])],
        "Images with a fault": [
            by_shift("figure-4-auc", "AUC under each fault; higher is better.", "auc"),
            by_shift("figure-4-ece", "Calibration error; lower is better.", "ece_sweep"),
        ],
        "AUC lost to each fault": [by_shift("figure-5", "Above zero is worse.", "auc_drop")],
        "Calibration lost to each fault": [
            by_shift("figure-6", "Above zero is worse.", "ece_change")
        ],
    }
    sections = [
        Section(f"{title} (the paper's figure {number})", [*blocks, tables[f"figure-{number}"]])
        for number, (title, blocks) in enumerate(plots.items(), start=3)
    ]
    return study.page("Which models survive poor images", _summary(study, runs, shifts), sections)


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
        drops = {run.name: run.measured("auc_drop", shift) for run in runs}
        worst = max(drops, key=lambda name: drops[name].value or 0)
        harmed = sum(drop.direction > 0 for drop in drops.values())
        sentences.append(
            f"With {shift_name(shift)}, AUC fell measurably in {harmed} of {total}. The "
            f"largest drop was {drops[worst]}, by {worst}."
        )
    low, _ = best.measured("auc", "clean").bounds or (1, 1)
    if close := [run.name for run in runs if run is not best and run.clean_auc >= low]:
        sentences.append(f"The AUC of {listed(close)} lies within the best model's interval.")
    return sentences


def _draw(runs: Sequence[_Run], panels: Sequence[tuple[str, str]], figure: "Figure") -> None:
    one_metric = len({metric for metric, _ in panels}) == 1
    bars = []
    for axes, (metric, shift) in zip(
        charts.panels(figure, len(panels), sharex=one_metric, sharey=True), panels, strict=True
    ):
        axes.use_sticky_edges = False
        for row, run in enumerate(runs):
            if bounds := run.published.get(metric, {}).get(shift):
                bars.append(axes.barh(row, bounds[1] - bounds[0], 0.7, bounds[0], color="#b4bcc4"))
        series = [run.measured(metric, shift) for run in runs]
        dots = charts.intervals(axes, [run.name for run in runs], [series])
        if metric in ("auc_drop", "ece_change"):
            axes.axvline(0, color=charts.GREY, linewidth=0.8)
        axes.locator_params(axis="x", nbins=4)
        axes.set(title=shift_name(shift), xlabel=FIGURES[metric])
    charts.key_above(figure, [*dots, *bars[:1]], ["here", *["published range"] * bool(bars)])
