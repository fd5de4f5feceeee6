"""The page of `study heterogeneity`: what uneven labels cost each strategy."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fedretina.core.records import Array
from fedretina.metrics.figures import TOO_FEW
from fedretina.report import charts
from fedretina.report.blocks import Block, Cell, Page, Panel, Plot, Section, Table
from fedretina.report.estimates import Estimate
from fedretina.report.result import Result
from fedretina.report.sections.training import label_counts, label_plot
from fedretina.report.studies.study import Study
from fedretina.report.words import listed
from fedretina.results.warnings import about_no_test

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Pooled training has no partition.
_POOLED = ""
# For each arm and partition: the mean accuracy, one standard deviation either side.
Spreads = Mapping[str, Mapping[str, Estimate]]
# For each strategy and partition, the runs of every seed.
Arms = dict[str, dict[str, list[Result]]]
_CONVERGENCE = (
    "Validation accuracy by round: the mean over the seeds. A run that ended early keeps its last "
    "value. Pooled training is the same in every panel. The dot marks the last round."
)


def heterogeneity_page(study: Study) -> Page:
    arms: Arms = {}
    published: dict[str, dict[str, Estimate]] = {}
    for run, result in study.runs:
        name = run["strategy"] + f", {run['model']}" * (len(study.values_of("model")) > 1)
        arms.setdefault(name, {}).setdefault(run["partition"], []).append(result)
        paper = study.about["published"].get(run["strategy"], {})
        published[name] = {key: _around(*np.divide(pair, 100)) for key, pair in paper.items()}
    measured = {
        name: {key: _spread(runs) for key, runs in arm.items()} for name, arm in arms.items()
    }
    partitions = study.values_of("partition")
    caption = (
        "Test accuracy: the mean over the seeds, one standard deviation either side. Pooled "
        "training has all the images in one place, and stands in every panel. The published "
        "figures come from another setting: see below how it differs."
    )
    tested = any(result.test for _, result in study.runs)
    tables = study.tables().values() if tested else ()
    results: list[Block] = [
        Plot(f"accuracy{suffix}", caption, _accuracies(measured, published, shown))
        for suffix, shown in _in_threes(partitions)
        if tested
    ]
    return study.page(
        "What uneven labels cost",
        _summary(study, measured, published),
        [
            Section("Results, beside the published ones", [*results, *tables]),
            _convergence(arms, partitions),
            _labels(study),
        ],
    )


def _in_threes(names: Sequence[str]) -> list[tuple[str, Sequence[str]]]:
    """The partitions of each plot, with an ending for its name."""
    return [
        (f"-{start // 3 + 1}" if start else "", names[start : start + 3])
        for start in range(0, len(names), 3)
    ]


def _around(mean: float, deviation: float) -> Estimate:
    return Estimate(mean, (mean - deviation, mean + deviation), "share")


def _spread(runs: list[Result]) -> Estimate:
    if not all(run.test for run in runs):
        return Estimate(None, unit="share")
    values = [run.test["accuracy"] for run in runs]
    return _around(float(np.mean(values)), float(np.std(values)))


def _summary(study: Study, measured: Spreads, published: Spreads) -> list[str]:
    if not all(result.test for _, result in study.runs):
        return ["The strategies cannot be compared.", *about_no_test(study.about["warnings"])]

    def told(arm: Mapping[str, Estimate]) -> str:
        return listed([e.text + f" with {key}" * bool(key) for key, e in arm.items()])

    sentences = []
    for name, arm in measured.items():
        paper = {key: published[name][key] for key in arm if key in published[name]}
        beside = f"; the paper reports {told(paper)}" if paper else ""
        sentences.append(f"{name}: {told(arm)}{beside}.")
    terms = (
        "The sites are simulated on one machine. With iid every site has a random share of the "
        "images; with shards:K most sites have no more than K classes. Figures are test "
        "accuracies, as means over the seeds."
    )
    intervals = [result.test["intervals"]["accuracy"] for _, result in study.runs]
    if None in intervals:
        return [f"There are {TOO_FEW} to compare the strategies.", terms, *sentences]
    margin = np.mean(np.ptp(intervals, axis=1)) / 2
    chance = (
        f"A single run's 95% interval reaches about {100 * margin:.1f} points either side, so "
        "small differences may be chance."
    )
    return [_headline(study, measured), terms, *sentences, chance]


def _headline(study: Study, measured: Spreads) -> str:
    def means(partition: str) -> dict[str, float]:
        return {n: arm[partition].value or 0 for n, arm in measured.items() if partition in arm}

    kind = "synthetic test images" if study.about["synthetic"] else "test images"
    pooled = f"{max(means(_POOLED).values()):.1%}"
    if not (partitions := study.values_of("partition")):
        return f"With all images in one place, the model was right for {pooled} of the {kind}."
    hardest = min(partitions, key=lambda partition: sum(means(partition).values()))
    scores = means(hardest)
    best, worst = max(scores, key=scores.__getitem__), min(scores, key=scores.__getitem__)
    weakest = f", and the weakest, {worst}, for {scores[worst]:.1%}" * (best != worst)
    return (
        f"On {hardest}, the split among sites with the lowest results, the best strategy, {best}, "
        f"was right for {scores[best]:.1%} of the {kind}{weakest}. Ordinary training with all "
        f"images in one place reached {pooled}."
    )


def _labels(study: Study) -> Section:
    first = {run["partition"]: result for run, result in reversed(study.runs)}
    blocks: list[Block] = [
        label_plot(
            f"labels-by-site{suffix}",
            "Each site's training images by class, for the first seed. With iid they are dealt at "
            "random; with shards:K a site gets K slices of the images sorted by class.",
            {key: label_counts(first[key].sites)["Training"] for key in shown},
            first[shown[0]].classes,
        )
        for suffix, shown in _in_threes(study.values_of("partition"))
    ]
    return Section("Labels by site", blocks)


def _accuracies(measured: Spreads, published: Spreads, partitions: Sequence[str]) -> list[Panel]:
    nothing = Estimate(None, unit="share")
    sources = {"here": measured} | ({"published": published} if any(published.values()) else {})
    panels = {
        partition: {
            name: [arm.get(partition) or arm.get(_POOLED, nothing) for arm in source.values()]
            for name, source in sources.items()
        }
        for partition in partitions
    }
    limits = charts.span_of(*(each for series in panels.values() for each in series.values()))
    return [
        charts.forest(f"Accuracy with {partition}", list(measured), series, limits=limits)
        for partition, series in panels.items()
    ]


def _convergence(arms: Arms, partitions: Sequence[str]) -> Section:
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
        Plot(f"convergence{suffix}", _CONVERGENCE, [_by_round(curves, each) for each in shown])
        for suffix, shown in _in_threes(partitions or [""])
    ]
    return Section("Convergence", [*blocks, Table("convergence", "", header, rows, shown=False)])


def _mean_curve(runs: Sequence[Result]) -> Array:
    seeds = [np.array(run.validation("accuracy"), float) for run in runs]
    longest = max(map(len, seeds))
    return np.asarray(np.mean([np.pad(s, (0, longest - len(s)), "edge") for s in seeds], axis=0))


def _by_round(curves: Mapping[str, Mapping[str, Array]], partition: str) -> Panel:
    marks = [(name, charts.line(number)) for number, name in enumerate(curves)]
    every = np.concatenate([curve for arm in curves.values() for curve in arm.values()])

    def draw(axes: "Axes") -> None:
        for arm, (_, mark) in zip(curves.values(), marks, strict=True):
            curve = arm[partition if partition in arm else _POOLED]
            rounds = np.arange(len(curve)) + 1
            axes.plot(rounds, curve, markevery=[-1], linewidth=1.2, **charts.as_line(mark))
        axes.set(xlabel="Round", ylim=charts.span_of(list(map(Estimate, every))))
        axes.locator_params(axis="x", integer=True, nbins=5)
        charts.graduate(axes.yaxis, "share")
        axes.grid(axis="y")

    return Panel("Validation accuracy" + f" with {partition}" * bool(partition), 140, draw, marks)
