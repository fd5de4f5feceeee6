"""From the files that were found to the images that were analysed, with each exclusion."""

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from fedretina.metrics.figures import Json
from fedretina.report import charts
from fedretina.report.blocks import Cell, Panel, Plot, Section, Table
from fedretina.report.widths import wrapped
from fedretina.report.words import SPLITS, counted, within_a_sentence

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TITLE = "Which images were analysed"
_PADDING, _GAP = 5, 14
# How far a box of exclusions stands to the right of the others, as a share of the width.
_ASIDE = 0.2
# A box's place from the left, and its sentences.
Box = tuple[float, Sequence[str]]


def flow(metrics: Json) -> Section:
    if not (steps := metrics.get("flow")):
        return Section(_TITLE, [])
    exclusions = [e | {"meaning": within_a_sentence(e["meaning"])} for e in steps["exclusions"]]
    splits = [split for split in SPLITS if steps["images"].get(split)]
    analysed = sum(steps["images"].values())
    rows: list[list[Cell]] = [["Files found", steps["files"], None]]
    if steps["extra_frames"]:
        rows.append(["Further frames of volumes", steps["extra_frames"], None])
    rows += [[f"Excluded: {each['meaning']}", each["n"], None] for each in exclusions]
    rows.append(["Analysed", analysed, None])
    rows += [[f"{SPLITS[s]} set", steps["images"][s], steps["patients"][s]] for s in splits]
    caption = "No image was excluded. " * (not exclusions)
    caption += "An image that names no patient counts as a patient of its own."
    diagram = _diagram(_boxes(steps, exclusions, splits))
    return Section(
        _TITLE,
        [
            Table("flow", caption, ["Step", "Images", "Patients"], rows),
            Plot("flow", "The same as a flow diagram, such as STARD asks for.", [diagram]),
        ],
    )


def _boxes(steps: Json, exclusions: Sequence[Json], splits: Sequence[str]) -> list[Box]:
    found = [f"{counted(steps['files'], 'file')} found"]
    if steps["extra_frames"]:
        found.append(f"with {counted(steps['extra_frames'], 'further frame')}")
    left_out = [f"{sum(each['n'] for each in exclusions):,} excluded"]
    left_out += [f"{each['n']:,}: {each['meaning']}" for each in exclusions]
    analysed = [f"{counted(sum(steps['images'].values()), 'image')} analysed"]
    analysed += [
        f"{SPLITS[split]}: {steps['images'][split]:,}, of "
        + counted(steps["patients"][split], "patient")
        for split in splits
    ]
    return [(0, found), *[(_ASIDE, left_out)] * bool(exclusions), (0, analysed)]


def _diagram(boxes: Sequence[Box]) -> Panel:
    room = (charts.WIDTH - 5 * _PADDING) / charts.FONT
    lines = [
        [line for text in sentences for line in wrapped(text, room * (1 - left))]
        for left, sentences in boxes
    ]
    heights = [charts.LINE * len(each) + 2 * _PADDING for each in lines]
    tops = [0, *accumulate(height + _GAP for height in heights)]

    def draw(axes: "Axes") -> None:
        arrow = {"arrowstyle": "-|>", "color": "black", "shrinkA": 0, "shrinkB": 0, "lw": 0.8}
        axes.annotate("", (_ASIDE / 2, tops[-2]), (_ASIDE / 2, heights[0]), arrowprops=arrow)
        for (left, _), texts, top, height in zip(boxes, lines, tops, heights, strict=False):
            axes.barh(top, 1 - left, height, left, align="edge", fill=False, lw=0.8, clip_on=False)
            if left:
                middle = top + height / 2
                axes.annotate("", (left, middle), (_ASIDE / 2, middle), arrowprops=arrow)
            for number, text in enumerate(texts, start=1):
                baseline = top + _PADDING + charts.LINE * number - 3
                axes.text(left + 0.025, baseline, text, weight=700 if number == 1 else 400)
        axes.set(xlim=(0, 1), ylim=(tops[-1] - _GAP, 0), yticks=[])
        axes.set_axis_off()

    return Panel("Flow of images", tops[-1] - _GAP, draw)
