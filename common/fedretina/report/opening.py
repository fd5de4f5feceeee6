"""The result in plain words."""

import numpy as np

from fedretina.metrics.figures import TOO_FEW
from fedretina.report.blocks import Tile
from fedretina.report.estimates import Estimate, estimate
from fedretina.report.result import Result
from fedretina.report.sections.joining import joining_verdict
from fedretina.report.shift_verdicts import shift_verdicts
from fedretina.report.words import FIGURES, counted, listed
from fedretina.results.warnings import about_no_test


def summary(result: Result) -> list[str]:
    if not result.test:
        why = about_no_test(result.metrics.get("warnings", ()))
        return [
            f"This model has not been tested{', so nothing here says how good it is' * (not why)}.",
            *why,
            "Score it on labelled images with fedretina evaluate or fedretina robustness.",
        ]
    kind = "synthetic test image" if result.metrics["synthetic"] else "test image"
    images = counted(result.test["n"], kind)
    if result.shifts:
        return [*shift_verdicts(result), _performance(result, f"{images} left unaltered")]
    sentences = [_performance(result, images), _weakest_class(result), _baseline(result)]
    return [sentence for sentence in (*sentences, joining_verdict(result)) if sentence]


def tiles(result: Result) -> list[Tile]:
    meanings = {
        "accuracy": "Images given the right class.",
        "balanced_accuracy": "The same, with every class counting equally.",
        "sensitivity": f"Images of class {result.classes[1]} that were found.",
        "specificity": f"Images of class {result.classes[0]} that were recognised.",
        "auc": "How well it tells classes apart: 0.5 is chance, 1 is perfect.",
        "ece_sweep": "How far its stated probabilities are off: 0 is perfect.",
    }
    return [
        Tile(FIGURES[key], estimate(result.test, key), meanings[key])
        for key in result.main_figures
        if result.test
    ]


def _performance(result: Result, images: str) -> str:
    test = result.test
    if result.binary and test["auc"] is not None:
        negative, positive = result.classes
        found = estimate(test, "sensitivity").of(f"those labelled {positive}")
        passed = estimate(test, "specificity").of(f"those labelled {negative}")
        return f"Among {images}, the model found {found}, and was right about {passed}."
    return f"The model named the right class for {estimate(test, 'accuracy').of(images)}."


def _weakest_class(result: Result) -> str | None:
    if result.binary:
        return None
    rates = {name: rate for name, rate in result.test["sensitivity"].items() if rate is not None}
    if few := [name for name in rates if estimate(result.test, "sensitivity", name).too_few]:
        return f"There are {TOO_FEW} of {listed(few)} to tell which class it is weakest on."
    weakest = min(rates, key=rates.__getitem__)
    if rates[weakest] == 1:
        return None
    row = result.test["confusion"][result.classes.index(weakest)]
    calls = {name: n for name, n in zip(result.classes, row, strict=True) if name != weakest}
    usual = " or ".join(name for name, n in calls.items() if n == max(calls.values()))
    found = estimate(result.test, "sensitivity", weakest).of("the images")
    return f"It was weakest on {weakest}: it found {found}, and mostly took the rest for {usual}."


def _baseline(result: Result) -> str:
    counts = np.sum(result.test["confusion"], axis=1)
    always = Estimate(counts.max() / counts.sum(), unit="share")
    return (
        f"For comparison, always answering {result.classes[counts.argmax()]} would be right for "
        f"{always} of the images; the model was right for {estimate(result.test, 'accuracy').text}."
    )
