"""What each site gained by joining, and what that gain compares."""

from collections.abc import Mapping

import numpy as np

from fedretina.metrics.figures import TOO_FEW, Json
from fedretina.report import charts
from fedretina.report.blocks import Block, Cell, Plot, Section, Table
from fedretina.report.estimates import Estimate, estimate
from fedretina.report.result import Result

_TITLE = "Was joining worth it?"
_ALL = "All sites"
_VERDICTS = {1: "yes", 0: "cannot tell", -1: "no"}
_UNLIKE = "not like for like"


def joining_verdict(result: Result) -> str | None:
    if not (alone := result.metrics.get("alone")):
        return None
    gain = estimate(alone, "accuracy_gain")
    if gain.too_few:
        return f"There are {TOO_FEW} to tell whether joining was worth it."
    right = estimate(alone, "accuracy").text
    if result.tested_on_another_mix:
        like = ""
        if own_mix := _on_own_mix(_compared(result)):
            _, _, shared, own, _ = own_mix[-1]
            like = (
                f" Weighted to each site's own mix of classes, they were right for {own}, and the "
                f"shared model for {shared}."
            )
        return (
            "The models that each site trained alone were tested on the whole data set's mix of "
            f"classes, which is not the mix that they learnt from. There they were right for "
            f"{right}, and the shared model's gain over them was {gain}.{like}"
        )
    opening = {
        1: "Joining was worth it",
        0: "This test cannot tell whether joining was worth it",
        -1: "Joining did not pay",
    }[gain.direction]
    return (
        f"{opening}: models trained at each site alone were right for {right} of their sites' test "
        f"images, and the shared model's gain over them, on the same images, was {gain}."
    )


def _compared(result: Result) -> dict[str, Json]:
    return {name: site for name, site in result.sites.items() if site["alone"]}


def joining(result: Result) -> Section:
    if not (pooled := result.metrics.get("alone")):
        return Section(_TITLE, [])
    compared, unlike = _compared(result), result.tested_on_another_mix
    pairs = [(name, site["accuracy"], site["alone"]) for name, site in compared.items()]
    if len(pairs) > 1 or result.withholding:
        # Not the pooled test accuracy: a site without a model of its own is on neither side.
        pairs.append((_ALL, pooled["accuracy"] + pooled["accuracy_gain"], pooled))
    rows: list[list[Cell]] = [
        [
            name,
            alone["n"],
            Estimate(together, unit="share"),
            Estimate(alone["accuracy"], unit="share"),
            gain := estimate(alone, "accuracy_gain"),
            TOO_FEW if gain.too_few else _UNLIKE if unlike else _VERDICTS[gain.direction],
        ]
        for name, together, alone in pairs
    ]
    blocks: list[Block] = [
        "Each site also fitted a classifier to its own images alone, on the same pretrained "
        "network, and scored both on its own test patients."
    ]
    if unlike:
        blocks.append(
            "The simulation dealt the training images by class, but the test patients at random. "
            "So the gain says how much better the shared model serves the whole population. It "
            "does not say what a hospital would gain on patients like its own."
        )
    if unseen := sum(map(_tested_on_unseen_classes, compared.values())):
        blocks.append(
            f"At {unseen} of these {len(compared)} sites the test images include a class that the "
            "site had no training image of. Alone it can never name such a class, which counts in "
            "the gain."
        )
    header = ["Site", "Images", "Shared model", "Alone", "Gain, points", "Worth it?"]
    about = "Accuracy of both models on the same images, and the gain with its 95% interval."
    if not unlike:
        about += " “Yes” means that the whole interval lies above zero; “no”, below it."
    if compared:
        blocks.append(_plot(compared))
    blocks.append(Table("joining", about, header, rows))
    if unlike and (own_mix := _on_own_mix(compared)):
        about = (
            "Like for like: each class's test images count by that class's share of the site's "
            "training images, and the others not at all. A site of one class is always right "
            "alone, as it knows no other answer. These figures have no interval."
        )
        blocks.append(Table("joining-own-mix", about, header[:-1], own_mix))
    return Section(_TITLE, blocks)


def _tested_on_unseen_classes(site: Json) -> bool:
    images = site["images"]
    return any(count and not images["train"][name] for name, count in images["test"].items())


def _on_own_mix(compared: Mapping[str, Json]) -> list[list[Cell]]:
    """Both accuracies at each site, and last their means, weighted by the images that count."""
    measured: list[tuple[str, int, float, float]] = []
    for name, site in compared.items():
        tested = np.sum(site["confusion"], axis=1)
        weights = np.array(list(site["images"]["train"].values())) * (tested > 0)
        if weights.any():
            shared, alone = (
                float(np.average(np.diag(each["confusion"]) / tested.clip(1), weights=weights))
                for each in (site, site["alone"])
            )
            measured.append((name, int(tested[weights > 0].sum()), shared, alone))
    if measured:
        images = [row[1] for row in measured]
        shared, alone = np.average([row[2:] for row in measured], axis=0, weights=images).tolist()
        measured.append((_ALL, sum(images), shared, alone))
    return [
        [
            *(name, images, Estimate(shared, unit="share"), Estimate(alone, unit="share")),
            Estimate(shared - alone, unit="points", signed=True),
        ]
        for name, images, shared, alone in measured
    ]


def _plot(compared: Mapping[str, Json]) -> Plot:
    names = list(compared)[: charts.MOST_ROWS]
    series = {
        "shared model": [estimate(compared[name], "accuracy") for name in names],
        "the site alone": [estimate(compared[name]["alone"], "accuracy") for name in names],
    }
    caption = "Accuracy on each site's test patients, with 95% intervals."
    panel = charts.forest("Accuracy", names, series, limits=(-0.02, 1.02))
    return Plot("joining", caption + charts.first_rows(len(compared), "sites"), [panel])
