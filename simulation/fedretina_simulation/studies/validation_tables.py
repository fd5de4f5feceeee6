"""A validation study's `results.csv`, and its tables as a paper would print them."""

from collections.abc import Iterator, Mapping, Sequence

from fedretina.metrics.figures import TOO_FEW, Json, term_for
from fedretina.results.documents import Figures, StudyTable
from fedretina.results.validation import ValidationStudy

_PRINTED = (
    "auc",
    "sensitivity",
    "specificity",
    "accuracy",
    "balanced_accuracy",
    "kappa",
    "ece_sweep",
)


def results(study: ValidationStudy) -> list[Json]:
    rows = [
        {"scheme": each.scheme, "site": each.site, "n": each.figures.n, "patients": each.patients}
        | dict(_columns(each.figures.model_dump(exclude_unset=True)))
        | {"synthetic": study.synthetic}
        for each in study.estimates
    ]
    header = dict.fromkeys(name for row in rows for name in row)
    return [header | row for row in rows]


def _columns(figures: Json) -> Iterator[tuple[str, float | None]]:
    """Every figure that has an interval, with a column for each class where it has several."""
    for name, bounds in figures["intervals"].items():
        by_class = isinstance(bounds, Mapping)
        for part in bounds if by_class else [None]:
            column = f"{name}_{part}" if by_class else name
            yield column, figures[name][part] if by_class else figures[name]
            limits = (bounds[part] if by_class else bounds) or (None, None)
            yield from zip((f"{column}_low", f"{column}_high"), limits, strict=True)
    if referral := figures.get("referral"):
        yield from ((f"referral_{column}", value) for column, value in _columns(referral))


def tables(study: ValidationStudy) -> Iterator[StudyTable]:
    images = "synthetic images" if study.synthetic else "images"
    titles = {
        "folds": f"Cross-validation in {study.folds} folds of patients",
        "left-out": "Each site, scored by a model that was trained without it",
    }
    for scheme, title in titles.items():
        if estimates := [each for each in study.estimates if each.scheme == scheme]:
            title = f"{title}: figures on {images}, with 95% intervals"
            rows = [([each.site, str(each.patients)], each.figures) for each in estimates]
            yield _table(scheme, title, ["site", "patients"], rows)
            if groups := estimates[-1].groups:
                rows = [([str(group.column), str(group.value)], group) for group in groups.values()]
                yield _table(f"{scheme}-groups", f"{title}, by group", ["column", "group"], rows)


def _table(
    name: str, title: str, heads: Sequence[str], rows: Sequence[tuple[list[str], Figures]]
) -> StudyTable:
    values = [figures.model_dump(exclude_unset=True) for _, figures in rows]
    intervals = values[0]["intervals"]
    shown = [key for key in _PRINTED if key in intervals and not isinstance(intervals[key], dict)]
    if "sensitivity" in shown:
        shown = [key for key in shown if "accuracy" not in key]
    cells = [
        [*head, str(figures["n"]), *(_cell(figures, key) for key in shown)]
        for (head, _), figures in zip(rows, values, strict=True)
    ]
    header = [*heads, "images", *(term_for(key) for key in shown)]
    return StudyTable(name=name, title=title, header=header, rows=cells)


def _cell(figures: Json, key: str) -> str:
    if figures[key] is None:
        return "undefined"
    bounds = figures["intervals"][key]
    return f"{figures[key]:.3f} ({'{:.3f} to {:.3f}'.format(*bounds) if bounds else TOO_FEW})"
