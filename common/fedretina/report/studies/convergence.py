"""Validation accuracy by round, for each strategy and partition."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fedretina.core.records import Array
from fedretina.report import charts
from fedretina.report.blocks import Block, Cell, Plot, Section, Table
from fedretina.report.estimates import Estimate
from fedretina.report.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# For each strategy and partition, the runs of every seed.
Arms = dict[str, dict[str, list[Result]]]
_CAPTION = (
    "Validation accuracy by round: the mean over the seeds. A run that ended early keeps its last "
    "value. Pooled training is the same in every panel. The dot marks the last round."
)


def convergence(arms: Arms, partitions: Sequence[str]) -> Section:
    curves = {
        name: {partition: _mean_curve(runs) for partition, runs in arm.items()}
        for name, arm in arms.items()
    }
    rows: list[list[Cell]] = [
        [name, partition, number, Estimate(None if np.isnan(value) else float(value))]
        for name, arm in curves.items()
        for partition, curve in arm.items()
        for number, value in enumerate(curve, start=1)
    ]
    header = ["Strategy", "Partition", "Round", "Validation accuracy"]
    blocks: list[Block] = [
        Plot(f"convergence{suffix}", _CAPTION, 3.0, partial(_draw, curves, shown))
        for suffix, shown in charts.in_threes(partitions or [""])
    ]
    return Section("Convergence", [*blocks, Table("convergence", "", header, rows, shown=False)])


def _mean_curve(runs: Sequence[Result]) -> Array:
    seeds = [np.array(run.validation("accuracy"), float) for run in runs]
    longest = max(map(len, seeds))
    return np.asarray(np.mean([np.pad(s, (0, longest - len(s)), "edge") for s in seeds], axis=0))


def _draw(
    curves: Mapping[str, Mapping[str, Array]], partitions: Sequence[str], figure: "Figure"
) -> None:
    panels = charts.panels(figure, len(partitions), sharey=True)
    for axes, partition in zip(panels, partitions, strict=True):
        handles = []
        for number, arm in enumerate(curves.values()):
            curve = arm[partition if partition in arm else ""]
            style = charts.line(number) | charts.dots(number)
            rounds = np.arange(len(curve)) + 1
            handles += axes.plot(rounds, curve, markevery=[-1], linewidth=1.2, **style)
        axes.set(title=partition, xlabel="Round")
        axes.locator_params(axis="x", integer=True, nbins=5)
        axes.grid(axis="y")
    panels[0].set_ylabel("Validation accuracy")
    charts.in_per_cent(panels[0].yaxis)
    charts.key_above(figure, handles, list(curves))
