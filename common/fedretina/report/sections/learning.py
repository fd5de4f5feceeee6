"""How the model improved from round to round."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fedretina.core.records import Array
from fedretina.report import charts
from fedretina.report.blocks import Cell, Plot, Section, Table
from fedretina.report.estimates import Estimate
from fedretina.report.result import Result
from fedretina.report.words import counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLE = "Learning curves"


def learning(result: Result) -> Section:
    if not result.rounds:
        return Section(_TITLE, [])
    columns = zip(result.rounds, *map(result.validation, ("loss", "accuracy")), strict=True)
    history = [(record["round"], record.get("train_loss"), *rest) for record, *rest in columns]
    rows: list[list[Cell]] = [[number, *map(Estimate, values)] for number, *values in history]
    header = ["Round", "Training loss", "Validation loss", "Validation accuracy"]
    table = Table("learning", "", header, rows, shown=False)
    if len(history) == 1:
        return Section(_TITLE, ["Training took a single round, so there is no curve.", table])
    kept = result.metrics["chosen"].get("round")
    caption = (
        "Loss measures the model's error; lower is better. Validation images steer the choice of "
        "model, and are kept apart from the test images."
    )
    if kept is not None:
        caption += f" The model of round {kept} was kept (dotted line)."
    if "l2" in result.metrics["chosen"]:
        caption += " Each round shows the candidate that was best on them so far."
    took = f"Training took {counted(len(history), 'round')}."
    plot = Plot("learning", caption, 2.2, partial(_draw, np.array(history, float), kept))
    return Section(_TITLE, [took, plot, table])


def _draw(history: Array, kept: int | None, figure: "Figure") -> None:
    rounds, training, validation, accuracy = history.T
    left, right = charts.panels(figure, 2)
    left.plot(rounds, training, label="training", **charts.line(1))
    left.plot(rounds, validation, label="validation", **charts.line(0))
    left.set_title("Loss")
    left.set_ylim(bottom=0)
    left.legend(loc="upper right")
    right.plot(rounds, accuracy, **charts.line(0))
    right.set_title("Validation accuracy")
    right.set_ylim(0, 1.01)
    charts.in_per_cent(right.yaxis)
    for axes in (left, right):
        axes.set_xlabel("Round")
        axes.locator_params(axis="x", integer=True, nbins=7)
        axes.grid(axis="y")
        if kept is not None:
            axes.axvline(kept, color=charts.GREY, linestyle=":", linewidth=1)
