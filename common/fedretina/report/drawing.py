"""A plot as SVG. The only module that imports matplotlib."""

import io
import warnings

from matplotlib import style
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from fedretina.report.blocks import Plot

_INCHES_WIDE = 7.4
_STYLE = {
    # A name is text, whatever dollar signs it has; and the viewer's fonts draw it, in any script.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "fedretina",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a949e",
    "axes.axisbelow": True,
    "xtick.color": "#8a949e",
    "ytick.color": "#8a949e",
    "xtick.labelcolor": "#1c2630",
    "ytick.labelcolor": "#1c2630",
    "grid.color": "#e6eaee",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
}


def svg_of(plot: Plot) -> bytes:
    content = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((_INCHES_WIDE, plot.inches_high), dpi=72, layout="constrained")
        FigureCanvasSVG(figure)
        plot.draw(figure)
        # Laid out here, the figure is drawn once; left to `savefig`, twice.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return content.getvalue()
