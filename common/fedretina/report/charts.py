"""The kinds of chart that several sections draw. Series differ in shape too, for grey print."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fedretina.report.blocks import Mark, Panel
from fedretina.report.estimates import Estimate, Unit
from fedretina.report.widths import BOLD, ems, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In points. On a screen of 360 pixels a panel gets 328, which makes its text 11.7 high.
WIDTH, FONT, LINE = 252, 9, 12
# A chart with a row for each site or group shows this many at most; its table has them all.
MOST_ROWS = 24
GREY = "#6b7580"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000", "#e69f00", "#56b4e9")
_MARKERS = "os^Dv"
_DASHES = ("-", "--", "-.", ":")
_FILLS = ("#0072b2", "#f5b98a", "#5cc4a5", "#f3dfea", "#e69f00", "#a5d6f3", "#d9dfe5")
# Lines only: dots would make a file twenty times as large.
_HATCHES = ("", "////", "xxxx", "\\\\\\\\", "||||", "++++", "----", "//", "xx")
# In ems: the widest name beside an axis, and the widest line above a row.
NAME = 10.0
_ROW = 24.0
_STRIP, _SPACE = 9, 4
Limits = tuple[float, float]


def dots(number: int) -> Mark:
    return Mark(_COLOURS[number % len(_COLOURS)], _MARKERS[number % len(_MARKERS)])


def line(number: int) -> Mark:
    return Mark(dots(number).colour, dots(number).marker, _DASHES[number % len(_DASHES)])


def area(number: int) -> Mark:
    return Mark(_FILLS[number % len(_FILLS)], hatch=_HATCHES[number % len(_HATCHES)])


def as_line(mark: Mark) -> dict[str, Any]:
    return {"color": mark.colour, "marker": mark.marker, "linestyle": mark.dashes}


def as_area(mark: Mark) -> dict[str, Any]:
    return {"facecolor": mark.colour, "hatch": mark.hatch, "edgecolor": "#1c2630", "lw": 0.4}


def graduate(axis: Any, unit: Unit, *, signed: bool = False) -> None:
    """Few enough ticks for their labels to stand apart."""
    scale, end = (100, "%" * (unit == "share")) if unit in ("share", "points") else (1, "")

    def label(value: float, _: int) -> str:
        number = round(scale * value, 6)
        return f"{'+' * bool(signed and number > 0)}{number:zg}{end}".replace("-", "−")

    axis.get_major_locator().set_params(nbins=4, steps=[1, 2, 2.5, 5, 10])
    axis.set_major_formatter(label)


def first_rows(count: int, noun: str) -> str:
    """What a caption adds if not every row is drawn."""
    return f" The first {MOST_ROWS} of {count} {noun} are drawn." * (count > MOST_ROWS)


def stacked_bars(title: str, counts: Mapping[str, Sequence[int]], parts: Sequence[str]) -> Panel:
    """A bar for each name, with a part for each class."""
    names, table = list(counts)[:MOST_ROWS], np.array(list(counts.values()))[:MOST_ROWS]

    def draw(axes: "Axes") -> None:
        starts = table.cumsum(axis=1) - table
        for number, (part, start) in enumerate(zip(table.T, starts.T, strict=True)):
            rows = np.flatnonzero(part)
            axes.barh(rows, part[rows], 0.75, start[rows], **as_area(area(number)))
        axes.set_yticks(range(len(names)), [shortened(name, NAME) for name in names])
        axes.set(xlim=(0, 1.02 * max(table.sum(axis=1).max(), 1)), ylim=(len(names) - 0.5, -0.5))
        axes.tick_params(axis="y", length=0)
        axes.locator_params(axis="x", integer=True, nbins=3)
        axes.grid(axis="x")

    return Panel(title, 16 * len(names), draw, [(p, area(n)) for n, p in enumerate(parts)])


def forest(
    title: str,
    names: Sequence[str],
    series: Mapping[str, Sequence[Estimate]],
    *,
    pooled: Collection[int] = (),
    ranges: tuple[str, Sequence[Sequence[float] | None]] = ("", ()),
    limits: Limits | None = None,
) -> Panel:
    """A row for each name, with a dot and its interval for each series.

    A single series has its figures written out. The `pooled` rows get a diamond, as wide as the
    interval. `ranges` has a name, and a grey bar for each row.
    """
    first, *others = series.values()
    figures = ["" if others else estimate.brief for estimate in first]
    labels = [shortened(name, _ROW / BOLD) for name in names]
    heights = [
        LINE * (1 + (BOLD * ems(label + figure) + 0.5 > _ROW))
        for label, figure in zip(labels, figures, strict=True)
    ]
    strip = _STRIP * len(series) + 2
    ends = np.cumsum([height + strip + _SPACE for height in heights])
    tops, bar = ends - strip, Mark("#aab3bc", hatch="")

    def draw(axes: "Axes") -> None:
        across = axes.get_yaxis_transform()
        for row, top in enumerate(tops):
            common: dict[str, Any] = {"transform": across, "weight": 700 if row in pooled else 400}
            axes.text(0, top - heights[row] + LINE - 3, labels[row], **common)
            axes.text(1, top - 3, figures[row], ha="right", **common)
        axes.hlines(tops + strip / 2, 0, 1, "#e9edf1", lw=strip, transform=across, zorder=0)
        for top, bounds in zip(tops, ranges[1], strict=False):
            if bounds:
                axes.barh(top + strip / 2, bounds[1] - bounds[0], 9, bounds[0], **as_area(bar))
        for number, estimates in enumerate(series.values()):
            _intervals(axes, tops + 1 + _STRIP * (number + 0.5), estimates, dots(number), pooled)
        if first[0].signed:
            axes.vlines(np.zeros(len(tops)), tops, ends, "black", lw=0.8)
        every = [*series.values(), [Estimate(None, bounds) for bounds in ranges[1]]]
        axes.set(xlim=limits or span_of(*every), ylim=(ends[-1], 0), yticks=[])
        graduate(axes.xaxis, first[0].unit, signed=first[0].signed)
        axes.grid(axis="x", color="white")
        axes.spines[:].set_visible(False)

    key = [(name, dots(number)) for number, name in enumerate(series)]
    key += [(ranges[0], bar)] * any(ranges[1])
    return Panel(title, ends[-1], draw, key if len(key) > 1 else ())


def _intervals(
    axes: "Axes", rows: Any, estimates: Sequence[Estimate], mark: Mark, pooled: Collection[int]
) -> None:
    values, low, high = columns_of(estimates)
    for row in (row for row in pooled if estimates[row].span):
        corners = [low[row], values[row], high[row], values[row]]
        axes.fill(corners, rows[row] + np.array([0, 4.5, 0, -4.5]), color="black", lw=0.5)
        values[row] = low[row] = high[row] = np.nan
    axes.hlines(rows, low, high, color=mark.colour)
    axes.plot(values, rows, **as_line(mark))


def span_of(*series: Sequence[Estimate]) -> Limits:
    """Limits that hold every value and interval, and zero too if they are changes."""
    estimates = [estimate for each in series for estimate in each]
    numbers = [*columns_of(estimates).ravel(), *[0.0] * estimates[0].signed]
    known = [number for number in numbers if not np.isnan(number)] or [0.0, 1.0]
    margin = max(0.05 * (max(known) - min(known)), 0.004)
    return min(known) - margin, max(known) + margin


def columns_of(estimates: Sequence[Estimate]) -> Any:
    """The values, the lower bounds and the upper bounds; NaN where undefined."""
    return np.array([[e.value, *(e.bounds or (None, None))] for e in estimates], float).T
