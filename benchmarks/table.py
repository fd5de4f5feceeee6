"""Saved rows as Markdown."""

from collections.abc import Sequence
from statistics import median

from benchmarks.results import Comparison, Saved

_VERDICT = {True: "met", False: "**missed**", None: ""}


def markdown(rows: Sequence[Saved]) -> str:
    comparisons = [_cells(c) for row in rows for c in row.result.comparisons]
    figures = [
        [f.what, f.value, f.target, _VERDICT[f.met]] for row in rows for f in row.result.figures
    ]
    methods = [
        f"- **{row.row}** ({row.date}, commit {row.commit}, load {row.load:.1f} before, took "
        f"{row.seconds:.0f} s). {row.result.method}"
        for row in rows
    ]
    machines = dict.fromkeys(row.hardware for row in rows)
    heads = ["Work", "Baseline", "Its time", "fedretina's", "Speed-up", "Target", ""]
    parts = [
        _table(heads, comparisons),
        _table(["Figure", "Measured", "Target", ""], figures),
        "A figure with repeats is their median, with their range in brackets.",
        *(f"Measured on {machine}." for machine in machines),
        "\n".join(methods),
    ]
    return "\n\n".join(part for part in parts if part) + "\n"


def number(value: float) -> str:
    """Three significant digits, or all before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def spread(values: Sequence[float], unit: str, middle: float | None = None) -> str:
    centre = number(median(values) if middle is None else middle) + unit
    return f"{centre} ({number(min(values))}–{number(max(values))})" if values[1:] else centre


def duration(seconds: Sequence[float]) -> str:
    if median(seconds) < 1:
        return spread([1000 * each for each in seconds], " ms")
    return spread(seconds, " s")


def _cells(comparison: Comparison) -> list[str]:
    return [
        comparison.work,
        comparison.baseline,
        duration(comparison.theirs) + ", extrapolated" * comparison.extrapolated,
        duration(comparison.ours),
        spread(comparison.speedups, "×", comparison.speedup),
        f"{comparison.target:g}×",
        _VERDICT[comparison.speedup >= comparison.target],
    ]


def _table(heads: list[str], rows: list[list[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows] if rows else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
