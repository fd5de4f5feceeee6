"""The page of `study validation`: results on patients, and on hospitals, that a model never saw."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedretina.metrics.figures import Json
from fedretina.report import charts
from fedretina.report.blocks import Block, Cell, Facts, Page, Plot, Section, Table
from fedretina.report.estimates import estimate, prevalence
from fedretina.report.result import Result
from fedretina.report.sections.answers import confusion_table
from fedretina.report.sections.card import method
from fedretina.report.sections.curves import points_of, two_class_diagrams
from fedretina.report.sections.referral import decision_blocks, how_chosen, units_table
from fedretina.report.studies.study import Study
from fedretina.report.words import FIGURES, INTERVALS, counted, listed, spoken
from fedretina.results.validation import ALL_SITES

_IN_USE = ("ppv", "npv", "calibration_slope", "calibration_intercept")
_RATES = ("sensitivity", "specificity")
_FIXED = (
    "The intervals cover the choice of patients, and take the trained models as given. The pooled "
    "figures describe these sites; they do not predict a new one."
)


@dataclass(frozen=True)
class _Scheme:
    """The estimates of one way of holding patients out. The last is of them all."""

    name: str
    rows: Sequence[Json]
    # One of the runs, which all have the same task and settings.
    like: Result

    @property
    def whole(self) -> Json:
        return dict(self.rows[-1]["figures"])

    @property
    def keys(self) -> list[str]:
        return ["auc", *self.like.rates, *["kappa"] * ("kappa" in self.whole)]

    def referral(self, row: Json) -> Json:
        return self.like.referring.of(row["figures"])


def validation_page(study: Study) -> Page:
    like = study.runs[0][1]
    schemes = [
        _Scheme(name, rows, like)
        for name in ("left-out", "folds")
        if (rows := [row for row in study.about["estimates"] if row["scheme"] == name])
    ]
    build = {"left-out": _left_out, "folds": _folds}
    sections = [build[scheme.name](study, scheme) for scheme in schemes]
    return study.page(
        "Validation on unseen patients" + " and sites" * (schemes[0].name == "left-out"),
        _summary(study, schemes),
        [*sections, *map(_in_detail, schemes), _method(study, like)],
        # Its runs hold patients out by its own rule.
        without=("test-fraction", "alone", "clients"),
    )


def _summary(study: Study, schemes: Sequence[_Scheme]) -> list[str]:
    sentences, kind = [], "synthetic image" if study.about["synthetic"] else "image"
    for scheme in schemes:
        *sites, whole = scheme.rows
        how = f"With each of {len(sites)} sites left out of training in turn"
        if scheme.name == "folds":
            how = f"In {study.about['folds']} folds by patient"
        figures = [f"{spoken(key)} was {estimate(scheme.whole, key)}" for key in scheme.keys]
        sentences.append(
            f"{how}, {figures[0]}, on {counted(scheme.whole['n'], kind)} of "
            f"{counted(whole['patients'], 'patient')}."
        )
        sentences.append(f"On the same images, {listed(figures[1:])}.")
        if scheme.name == "left-out":
            sentences += _extremes(sites, scheme.keys[:3])
    return [*sentences, f"Every patient was scored by a model that had never seen them. {_FIXED}"]


def _extremes(sites: Sequence[Json], keys: Sequence[str]) -> list[str]:
    """Only sites with enough cases for an interval are ranked."""
    sentences = []
    for key in keys:
        known = {row["site"]: e for row in sites if (e := estimate(row["figures"], key)).bounds}
        if len({e.value for e in known.values()}) > 1:
            low, *_, high = sorted(known, key=lambda site: known[site].value or 0)
            among = "sites" if len(known) == len(sites) else f"{len(known)} sites with enough cases"
            sentences.append(
                f"Among the {among}, {spoken(key)} ran from {known[low].text} at {low} to "
                f"{known[high].text} at {high}."
            )
    return sentences


def _left_out(_: Study, scheme: _Scheme) -> Section:
    about = (
        "For each site, a model was trained and its threshold chosen at the other sites alone. It "
        "then scored that site's patients. This comes nearest to using the model at a new hospital."
    )
    blocks: list[Block] = [
        about,
        _forest("forest", scheme),
        *_tables("left-out", "Site left out", scheme),
    ]
    return Section("Each site left out in turn", blocks)


def _folds(study: Study, scheme: _Scheme) -> Section:
    about = (
        f"The patients were divided into {study.about['folds']} folds. Each fold was scored by a "
        "model trained on the others, which had thus seen other patients of the same sites."
    )
    folds = [row | {"site": f"Fold {row['fold']}"} for row in study.about["by_fold"]]
    by_fold = _Scheme("folds", [*folds, scheme.rows[-1] | {"site": "all folds"}], scheme.like)
    blocks: list[Block] = [about]
    if len(scheme.rows) > 1:
        blocks += [_forest("forest-folds", scheme), *_tables("folds", "Site", scheme)]
        blocks += _tables("by-fold", "Held out", by_fold)[:1]
    else:
        blocks += [_forest("forest-folds", by_fold), *_tables("folds", "Held out", by_fold)]
    return Section("Folds by patient", blocks)


def _forest(name: str, scheme: _Scheme) -> Plot:
    rows = [*scheme.rows[:-1][: charts.MOST_ROWS], scheme.rows[-1]]
    series = {FIGURES[key]: [estimate(row["figures"], key) for row in rows] for key in scheme.keys}
    if not scheme.like.binary and scheme.referral(rows[-1]):
        series |= {
            f"{FIGURES[key]} for referral": [estimate(scheme.referral(row), key) for row in rows]
            for key in _RATES
        }
    names = [row["site"] for row in rows]
    panels = [
        charts.forest(title, names, {"": estimates}, pooled=[len(rows) - 1])
        for title, estimates in series.items()
    ]
    caption = (
        "Forest plot: each figure with its 95% interval. The diamond pools all the predictions, "
        "and is as wide as their interval. A figure is undefined where a class is absent."
    )
    return Plot(name, caption + charts.first_rows(len(scheme.rows) - 1, "rows"), panels)


def _tables(name: str, title: str, scheme: _Scheme) -> list[Table]:
    rows: list[list[Cell]] = [
        [
            *(row["site"], row["patients"], row["figures"]["n"]),
            *(estimate(row["figures"], key) for key in scheme.keys),
        ]
        for row in scheme.rows
    ]
    header = [title, "Patients", "Images", *map(FIGURES.__getitem__, scheme.keys)]
    tables = [Table(name, f"The figures are counted by image. {INTERVALS}", header, rows)]
    if all(key in scheme.referral(scheme.rows[-1]) for key in _IN_USE):
        rows = [
            [
                *(row["site"], prevalence(scheme.referral(row))),
                *(estimate(scheme.referral(row), key) for key in _IN_USE),
            ]
            for row in scheme.rows
        ]
        caption = (
            "For referral: the predictive values at the prevalence shown, and the calibration, "
            f"whose ideal is a slope of 1 and an intercept of 0. {INTERVALS}"
        )
        header = [title, "Prevalence", *map(FIGURES.__getitem__, _IN_USE)]
        tables.append(Table(f"{name}-referral", caption, header, rows))
    return tables


def _in_detail(scheme: _Scheme) -> Section:
    whole, referral, name = scheme.whole, scheme.referral(scheme.rows[-1]), scheme.name
    what = "the sites left out" if name == "left-out" else "the folds"
    caption = "Each row is a labelled class, and shows what the models called its images."
    blocks: list[Block] = [
        confusion_table(f"{name}-confusion", caption, scheme.like.classes, whole["confusion"])
    ]
    if whole.get("patients"):
        blocks.append(units_table(f"{name}-units", whole, referral))
    if "curves" in referral:
        about = "The curves pool several models' scores, and each model has its own threshold."
        blocks.append(two_class_diagrams(f"{name}-roc-and-reliability", about, {"": referral}))
        blocks += decision_blocks(f"{name}-decision-curve", referral)
    blocks += points_of("Sites", {ALL_SITES: whole}, prefix=f"{name}-")
    return Section(f"All predictions of {what} together", blocks)


def _method(study: Study, like: Result) -> Section:
    sites = study.about["sites"]
    facts = [("Data sets", listed(sites)), *method(like)]
    if like.card.threshold is not None:
        facts.append(("Threshold", f"Each run has its own. It was {how_chosen(like)}."))
    if len(sites) > 1:
        facts.append(("Sites", f"{len(sites)}, whose federation was simulated on one machine"))
        facts.append(("Pictures at several sites", f"{study.about['duplicates']:,}"))
    return Section("What was validated", [Facts("The method that every run follows", facts)])
