"""The kinds of chart that several sections draw. Series differ in shape too, for grey print."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fedretina.report.estimates import Estimate
from fedretina.report.words import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# A chart with a row for each site or group shows this many at most; its table has them all.
MOST_ROWS = 24
GREY = "#6b7580"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#b8ad2e")
_MARKERS = "os^Dv"
_DASHES = ("-", "--", "-.", ":")
_LONGEST_LABEL = 26


def label(name: str) -> str:
    """Long names lose their middle: sites' names often differ only at one end."""
    text, half = printable(" ".join(name.split())), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def dots(number: int) -> dict[str, Any]:
    return {"color": colour(number), "marker": _MARKERS[number % len(_MARKERS)]}


def line(number: int) -> dict[str, Any]:
    return {"color": colour(number), "linestyle": _DASHES[number % len(_DASHES)]}


def panels(
    figure: "Figure", count: int, *, sharex: bool = False, sharey: bool = False
) -> list["Axes"]:
    return list(figure.subplots(1, count, squeeze=False, sharex=sharex, sharey=sharey)[0])


def in_threes(names: Sequence[str]) -> list[tuple[str, list[str]]]:
    """As many panels as fit across a page, each set with an ending for its plot's name."""
    return [
        (f"-{start // 3 + 1}" if start else "", list(names[start : start + 3]))
        for start in range(0, len(names), 3)
    ]


def key_above(figure: "Figure", handles: Sequence[Any], names: Sequence[str]) -> None:
    columns = 6 if sum(map(len, names[:6])) < 60 else 3
    figure.legend(handles, list(map(label, names)), loc="outside upper center", ncols=columns)


def in_per_cent(axis: Any, sign: str = "%") -> None:
    axis.set_major_formatter(lambda share, _: f"{round(100 * share, 2):zg}{sign}".replace("-", "−"))


def height_for(rows: int, each: float = 0.24) -> float:
    return 1.1 + each * rows


def name_rows(axes: "Axes", names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), list(map(label, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def stacked_bars(axes: "Axes", counts: Mapping[str, Sequence[int]]) -> list[Any]:
    """A bar for each name, with a part for each class. Returns the classes' handles."""
    table = np.array(list(counts.values()))
    starts = table.cumsum(axis=1) - table
    name_rows(axes, list(counts))
    axes.locator_params(axis="x", integer=True, nbins=5)
    return [
        axes.barh(range(len(table)), part, 0.72, start, color=colour(k), edgecolor="white", lw=0.6)
        for k, (part, start) in enumerate(zip(table.T, starts.T, strict=True))
    ]


def intervals(
    axes: "Axes", names: Sequence[str], series: Sequence[Sequence[Estimate]]
) -> list[Any]:
    """A row for each name, with a dot and its interval for each series. Returns their handles."""
    name_rows(axes, names)
    axes.locator_params(axis="x", nbins=5)
    for row in range(0, len(names), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f4f6f8", zorder=0, in_layout=False)
    handles = []
    for number, estimates in enumerate(series):
        rows = np.arange(len(names)) + (number - (len(series) - 1) / 2) * 0.66 / len(series)
        values, low, high = columns_of(estimates)
        axes.hlines(rows, low, high, color=colour(number), linewidth=1.2)
        handles += axes.plot(values, rows, linestyle="", **dots(number))
    if (unit := series[0][0].unit) != "score":
        in_per_cent(axes.xaxis, "%" if unit == "share" else "")
    return handles


def columns_of(estimates: Sequence[Estimate]) -> Any:
    """The values, the lower bounds and the upper bounds; NaN where undefined."""
    return np.array([[e.value, *(e.bounds or (None, None))] for e in estimates], float).T
