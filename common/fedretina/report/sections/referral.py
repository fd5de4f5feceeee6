"""The model as a screening test: its operating point, by eye and patient, and its net benefit."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedretina.core.records import Array
from fedretina.metrics.decision import REFERRAL_CLASSES
from fedretina.metrics.figures import Json
from fedretina.report import charts
from fedretina.report.blocks import Block, Cell, Mark, Panel, Plot, Section, Table
from fedretina.report.estimates import Estimate, estimate, prevalence
from fedretina.report.result import Result
from fedretina.report.sections.answers import confusion_table
from fedretina.report.words import FIGURES, INTERVALS, counted, listed, sentence

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MEANINGS = {
    "sensitivity": "Of the images that need referral, those that are referred.",
    "specificity": "Of the others, those that are not.",
    "ppv": "Positive predictive value: of the referred, those that need it.",
    "npv": "Negative predictive value: of the rest, those that do not.",
    "referrals_per_1000": "Images referred, rightly or not, of 1,000 screened.",
    "missed_per_1000": "Images that need referral and get none, of 1,000 screened.",
}
_UNITS = {"eyes": "Eye", "patients": "Patient"}
_ANOTHER_PREVALENCE = 0.02
_BY_UNIT = ("sensitivity", "specificity", "ppv", "npv", "auc")


def threshold_in_words(result: Result) -> str:
    """What decides a referral, and how that came about. Empty if no class needs one."""
    referring = result.referring
    if result.card.threshold is None:
        return referring.rule if referring.classes else ""
    reached = [
        f"{key} was {Estimate(value, unit='share')}"
        for key in ("sensitivity", "specificity")
        if (value := result.origin.get(f"validation_{key}")) is not None
    ]
    there = f" On the validation images, {listed(reached)}." * bool(reached)
    return f"{referring.rule} That threshold was {how_chosen(result)}.{there}"


def how_chosen(result: Result) -> str:
    referral = result.metrics.get("referral") or {}
    # The first release's training knew one rule, and its import none.
    usual = "youden" if result.settings else "given" if result.metrics.get("imported") else None
    match referral.get("rule") or usual:
        case "given":
            return "set in advance, and not chosen on any images"
        case "youden":
            aim = "the highest sum of sensitivity and specificity (Youden's index)"
        case "target-sensitivity" | "target-specificity" as rule:
            aim = f"a {rule.removeprefix('target-')} of at least {100 * referral['target']:g}%"
        case _:
            return "stored with the model, and nothing here records how it was chosen"
    return f"chosen on validation patients, for {aim}"


def prevalence_in_words(result: Result) -> str:
    share = prevalence(result.referral)
    stated = (result.metrics.get("referral") or {}).get("prevalence") is not None
    return f"the stated prevalence of {share}" if stated else f"this test's prevalence of {share}"


def referral_verdicts(result: Result) -> list[str]:
    referral, sentences = result.referral, []
    if referral.get("sensitivity") is None or referral["specificity"] is None:
        return []
    if not result.binary:
        sentences.append(f"As a test for referral, {_found(referral, 'images')}.")
    rule = result.metrics.get("referral") or {}
    if (target := rule.get("target")) is not None:
        key = rule["rule"].removeprefix("target-")
        sentences.append(
            f"Its threshold was chosen for a {key} of {100 * target:g}%. On these images, the "
            f"{key} {'reached' if referral[key] >= target else 'fell short of'} that."
        )
    if (patients := result.test.get("patients")) and patients["n"] < result.test["n"]:
        among = counted(patients["n"], "patient")
        if patients["sensitivity"] is not None and patients["specificity"] is not None:
            sentences.append(f"Among {among}, by the worse eye, {_found(patients, 'patients')}.")
    if referral.get("referrals_per_1000") is not None:
        sentences.append(
            f"At {prevalence_in_words(result)}, it would refer "
            f"{estimate(referral, 'referrals_per_1000').text} of 1,000 images, and miss "
            f"{estimate(referral, 'missed_per_1000').text} that need referral."
        )
    return sentences


def _found(figures: Json, unit: str) -> str:
    found = estimate(figures, "sensitivity").of(f"the {unit} that need it")
    return f"it referred {found}, and cleared {estimate(figures, 'specificity').of('the others')}"


def operating_point(result: Result) -> Section:
    title, referral = "The operating point", result.referral
    if not result.referring.classes:
        return Section(title, [])
    meaning = sentence(f"referable means {result.referring.meaning}")
    blocks: list[Block] = [f"{meaning} {threshold_in_words(result)}"]
    if referral.get("prevalence") is not None:
        rows: list[list[Cell]] = [
            [FIGURES[key], estimate(referral, key), text] for key, text in _MEANINGS.items()
        ]
        caption = (
            f"Referral of the {result.test_images}. The last four figures hold at "
            f"{prevalence_in_words(result)}, and differ where the disease is rarer or more common; "
            f"--prevalence gives them for your population. {INTERVALS}"
        )
        blocks.append(Table("operating-point", caption, ["Figure", "Value", "Meaning"], rows))
    if referral and not result.binary:
        caption = "The images, by whether they needed referral and whether they got it."
        blocks.append(confusion_table("referral", caption, REFERRAL_CLASSES, referral["confusion"]))
    return Section(title, blocks)


def by_unit(result: Result) -> Section:
    known = result.test.get("patients")
    blocks = [units_table("units", result.test, result.referral)] if known else []
    return Section("By image, eye and patient", blocks)


def units_table(name: str, figures: Json, referral: Json) -> Table:
    units = {"Image": referral} | {
        title: figures[k] for k, title in _UNITS.items() if figures.get(k)
    }
    tables = [np.array(unit["confusion"]) for unit in units.values()]
    counts = {
        "Number": [table.sum() for table in tables],
        "Needing referral": [table[1].sum() for table in tables],
        "Missed": [table[1, 0] for table in tables],
        "False alarms": [table[0, 1] for table in tables],
    }
    rows: list[list[Cell]] = [[title, *map(int, each)] for title, each in counts.items()]
    rows += [
        [FIGURES[key], *(estimate(unit, key) for unit in units.values())]
        for key in _BY_UNIT
        if all(key in unit for unit in units.values())
    ]
    if "kappa" in figures:
        graded = [figures, *list(units.values())[1:]]
        rows.append([FIGURES["kappa"], *(estimate(unit, "kappa") for unit in graded)])
    caption = (
        "Referral, counted in each unit. An eye or a patient is judged by its worst image, so a "
        "patient by the worse eye. An image that names no patient counts as a patient of its own. "
    )
    caption += "No image names its eye, so there are no figures by eye. " * ("Eye" not in units)
    return Table(name, caption + INTERVALS, ["Figure", *units], rows)


def decision_curve(result: Result) -> Section:
    blocks = decision_blocks("decision-curve", result.referral)
    return Section("Is it better than referring everyone?", blocks)


def decision_blocks(name: str, referral: Json) -> list[Block]:
    curve = referral.get("curves", {}).get("decision")
    if not curve or referral["auc"] is None:
        return []
    columns = [curve[key] for key in ("threshold", "net_benefit", "refer_all")]
    rows = [[*map(Estimate, point), Estimate(0.0)] for point in zip(*columns, strict=True)]
    header = ["Threshold probability", "Model", "Refer all", "Refer none"]
    caption = (
        "Net benefit is the true referrals per image, less the false ones weighted by the odds of "
        "the threshold probability: the risk at which a referral is just worth making. At 10%, one "
        "case found is worth nine false alarms. Referring from that probability on helps where the "
        "model's curve lies above both others. The curves hold at a prevalence of "
        f"{prevalence(referral)}, and have no intervals."
    )
    observed = sum(referral["confusion"][1]) / referral["n"]
    if abs(referral["prevalence"] - observed) > _ANOTHER_PREVALENCE:
        caption += (
            f" Among these images it is {observed:.1%}. The model's probabilities are taken as "
            "they are, so its curve also suffers if they do not suit the stated prevalence."
        )
    plot = Plot(name, caption, [_net_benefit(*np.array(columns, float))])
    return [plot, Table(name, "", header, rows, shown=False)]


def _net_benefit(thresholds: Array, model: Array, everyone: Array) -> Panel:
    curves = {"the model": model, "refer all": everyone, "refer none": 0 * thresholds}
    marks = [
        replace(charts.line(0), marker=""),
        Mark(charts.GREY, "", "--"),
        Mark("black", "", ":"),
    ]
    top = max(np.nanmax(model), np.nanmax(everyone), 0.01)

    def draw(axes: "Axes") -> None:
        for values, mark in zip(curves.values(), marks, strict=True):
            axes.plot(thresholds, values, **charts.as_line(mark))
        axes.set(xlabel="Threshold probability", ylabel="Net benefit")
        axes.set(xlim=(0, thresholds.max() + 0.01), ylim=(-0.2 * top, 1.08 * top))
        charts.graduate(axes.xaxis, "share")
        charts.graduate(axes.yaxis, "score")
        axes.grid()

    return Panel("Decision curve", 150, draw, list(zip(curves, marks, strict=True)))
