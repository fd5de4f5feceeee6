"""A plot as SVG. The only module that imports matplotlib."""

import io
import math
import re
import warnings
from collections.abc import Sequence
from xml.etree import ElementTree

from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from fedretina.report.blocks import Mark, Panel
from fedretina.report.charts import FONT, LINE, WIDTH, as_area, as_line
from fedretina.report.widths import BOLD, ems, shortened, wrapped

# In points. The margin beside the axes leaves room for half of a short tick label.
_EDGE, _MARGIN, _GAP = 3, 15, 12
# In ems: a key's sample of a line, with the space on both sides of it.
_SAMPLE = 4.0
_STYLE = {
    # A name is text, whatever dollar signs it has; and the viewer's fonts draw it, in any script.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "fedretina",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": FONT,
    "text.color": "#1c2630",
    "axes.labelcolor": "#1c2630",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a949e",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "xtick.color": "#8a949e",
    "ytick.color": "#8a949e",
    "xtick.labelcolor": "#1c2630",
    "ytick.labelcolor": "#1c2630",
    "grid.color": "#e6eaee",
    "hatch.linewidth": 0.6,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0.3,
    "legend.labelspacing": 0.35,
    "legend.columnspacing": 1,
    "legend.handlelength": 2.5,
    "legend.handleheight": 1,
    "legend.handletextpad": 0.5,
    "lines.linewidth": 1.4,
    "lines.markersize": 5,
}


def svg_of(panel: Panel) -> bytes:
    content = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((WIDTH / 72, panel.points_high / 72), dpi=72)
        FigureCanvasSVG(figure)
        axes = figure.add_axes((0, 0, 1, 1))
        panel.draw(axes)
        _lay_out(figure, axes, panel)
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return content.getvalue()


def _lay_out(figure: Figure, axes: Axes, panel: Panel) -> None:
    """The axes keep their height, and the figure grows round their labels, title and key."""
    renderer = RendererSVG(WIDTH, panel.points_high, io.StringIO())  # type: ignore[no-untyped-call]
    box = axes.get_tightbbox(renderer, bbox_extra_artists=[], for_layout_only=True) or axes.bbox
    margin = _MARGIN if axes.axison else _EDGE
    left = max(_EDGE - box.x0, margin) if len(axes.get_yticks()) else margin
    below, above = _EDGE - box.y0, 2 * _EDGE + box.y1 - panel.points_high
    if panel.key:
        names = [shortened(name, WIDTH / FONT - _SAMPLE - 1) for name, _ in panel.key]
        columns = max(1, int(WIDTH / FONT // (max(map(ems, names)) + _SAMPLE)))
        columns = math.ceil(len(names) / math.ceil(len(names) / columns))
        handles = [_sample(mark) for _, mark in panel.key]
        key = figure.legend(handles, names, loc="lower left", ncols=columns)
        below += key.get_window_extent(renderer).height + 2 * _EDGE
    title = wrapped(panel.title, (WIDTH - 2 * _EDGE) / FONT / BOLD)
    height = below + panel.points_high + above + LINE * len(title) + _EDGE
    for number, line in enumerate(title, start=1):
        figure.text(_EDGE / WIDTH, 1 - LINE * number / height, line, weight="bold")
    figure.set_size_inches(WIDTH / 72, height / 72)
    width = WIDTH - left - margin
    axes.set_position((left / WIDTH, below / height, width / WIDTH, panel.points_high / height))
    _drop_overhanging_ticks(axes)


def _drop_overhanging_ticks(axes: Axes) -> None:
    """A long label at either end of the axis would be cut off."""
    low, high = axes.get_xlim()
    ticks = zip(axes.get_xticks(), axes.get_xticklabels(), strict=True)
    kept = []
    for tick, label in ticks:
        place = axes.transData.transform((tick, 0))[0]
        half = 0 if label.get_rotation() else FONT * ems(label.get_text()) / 2
        if low <= tick <= high and half <= place <= WIDTH - half:
            kept.append(tick)
    axes.set_xticks(kept)


def _sample(mark: Mark) -> Artist:
    return Line2D([], [], **as_line(mark)) if mark.hatch is None else Patch(**as_area(mark))


def in_pairs(panels: Sequence[bytes]) -> bytes:
    """The panels as one figure, two abreast."""
    if len(panels) == 1:
        return panels[0]
    parts, top = [], 0.0
    for start in range(0, len(panels), 2):
        pair = panels[start : start + 2]
        for column, panel in enumerate(pair):
            # The groups' ids would repeat. Those that are referred to name their own content.
            body = re.sub(r'<g id="\w+"', "<g", panel.decode().partition("<svg")[2])
            body = body.partition(">")[2].rpartition("</svg>")[0]
            parts.append(f'<g transform="translate({column * (WIDTH + _GAP)} {top:g})">{body}</g>')
        top += _GAP + max(map(_height, pair))
    width, height = 2 * WIDTH + _GAP, f"{top - _GAP:g}"
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<svg xmlns="http://www.w3.org/2000/svg" '
        f'xmlns:xlink="http://www.w3.org/1999/xlink" width="{width}pt" height="{height}pt" '
        f'viewBox="0 0 {width} {height}"><rect width="100%" height="100%" fill="white"/>'
        f"{''.join(parts)}</svg>\n"
    ).encode()


def _height(svg: bytes) -> float:
    return float(ElementTree.fromstring(svg).get("height", "0").removesuffix("pt"))
