"""`study validation`: how a method does on patients, and on hospitals, that it has not seen."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fedretina.core.errors import InputError
from fedretina.core.ownership import Inventory
from fedretina.core.progress import Progress, silent
from fedretina.core.records import total
from fedretina.data.dataset import read_dataset, usable_manifest
from fedretina.data.duplicates import same_pictures, with_findings
from fedretina.data.manifest import Finding, Manifest, labels_of, patients_of
from fedretina.learning.model import logits_of
from fedretina.metrics.curves import curves
from fedretina.metrics.figures import figures
from fedretina.metrics.summary import Summary, summarize
from fedretina.results.documents import read_metrics
from fedretina.results.folder import inputs_of
from fedretina.results.model_file import open_model
from fedretina.results.tables import FINDINGS, write_findings
from fedretina.results.validation import ALL_SITES, KIND, Estimate, Scheme, ValidationStudy
from fedretina.results.warnings import about_test
from fedretina.settings.fields import flag, validated
from fedretina.settings.run import Settings, compose
from fedretina.settings.study import NOT_OF_VALIDATION, Schemes
from fedretina_simulation.local_runs import as_pooled
from fedretina_simulation.partitions import by_site_column
from fedretina_simulation.sites import pooled, read_sites
from fedretina_simulation.studies import validation_tables
from fedretina_simulation.studies.folder import (
    check_study_free,
    over_runs,
    run_cells,
    run_folder,
    study_folder,
    write_study,
)
from fedretina_simulation.studies.holding_out import Cohort, HeldOut

_OWN_TEST_SET = (
    "The data's own test set was held out in turn like every other image. If these figures choose "
    "the settings, that set is no longer an independent test."
)


def study_validation(
    options: Mapping[str, Any],
    out: Path,
    preset: str | None = None,
    config: Path | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> ValidationStudy:
    schemes, settings = _settings(options, preset, config)
    check_study_free(out, KIND, overwrite=overwrite, inputs=[config, *inputs_of(settings)])
    cohort = _cohort(settings, schemes, progress)
    if len(cohort.sites) == 1:
        settings = as_pooled(settings)
    cells = cohort.folds(schemes.folds, settings)
    if schemes.leave_out and len(cohort.sites) > 1:
        cells += cohort.left_out(settings)
    if not cells:
        raise InputError(
            "--folds 0 leaves nothing to do, unless several sites are left out in turn."
        )

    with study_folder(out, KIND, overwrite=overwrite):
        run_cells(cells, out, progress)
        scored = [_scored(cell, run_folder(out, cell), progress) for cell in cells]
        study = _study(cohort, schemes, scored, settings.classes)
        # The runs are kept, but the last study here may have had other tables.
        Inventory(out).remove_files()
        _write_findings(out, pooled(cohort.sites).details)
        write_study(out, cells, validation_tables.results(study), study)
    return study


def _settings(
    options: Mapping[str, Any], preset: str | None, config: Path | None
) -> tuple[Schemes, Settings]:
    if idle := [name for name in NOT_OF_VALIDATION if name in options]:
        raise InputError(f"{flag(idle[0])} does not apply to a validation study. Leave it out.")
    schemes = validated(Schemes, {k: v for k, v in options.items() if k in Schemes.model_fields})
    rest = {k: v for k, v in options.items() if k not in Schemes.model_fields}
    fixed = {"test_fraction": 0, "split_by": "patient", "alone": False, "quorum": None}
    settings = compose(rest | fixed, preset=preset, config=config)
    if "partition" in options and settings.partition != "site":
        raise InputError(
            f"--partition cannot be {settings.partition!r}: a validation study takes real sites. "
            "Give a folder for each, or --partition site."
        )
    return schemes, settings


def _cohort(settings: Settings, schemes: Schemes, progress: Progress) -> Cohort:
    sites = read_sites(settings, progress, _unsplit)
    one_register = settings.partition == "site"
    if one_register:
        sites = by_site_column(pooled(sites))
    if ALL_SITES in sites and len(sites) > 1:
        raise InputError(f"{ALL_SITES!r} names the sites together. Give that site another name.")
    cohort = Cohort(sites, same_pictures(sites, progress), one_register=one_register)
    findings = cohort.findings(leaving_out=schemes.leave_out)
    cohort.sites = {name: with_findings(site, findings) for name, site in sites.items()}
    return cohort


def _unsplit(root: Path, reading: Settings, splitting: Settings, progress: Progress) -> Manifest:
    """Without the warnings about the data's own split, which the study does not use."""
    dataset = read_dataset(root, reading, splitting, progress)
    leaks = replace(dataset.flaws, duplicates=[], conflicts=[]).findings()
    findings = [finding for finding in dataset.findings if finding not in leaks]
    findings += [Finding(_OWN_TEST_SET)] * bool(dataset.manifest.of_split("test"))
    return usable_manifest(replace(dataset, findings=findings))


@dataclass(frozen=True)
class _Part:
    """What one run's model makes of one site's held-out patients."""

    patients: int
    summary: Summary


@dataclass(frozen=True)
class _Scored:
    cell: HeldOut
    by_site: dict[str, _Part]
    warnings: list[str]


def _scored(cell: HeldOut, run: Path, progress: Progress) -> _Scored:
    model, settings, parts = open_model(run), cell.settings, {}
    for name, manifest in cell.sites.items():
        if entries := manifest.of_split("test"):
            logits = logits_of(model, [e.picture for e in entries], settings.device, progress)
            patients, threshold = patients_of(entries), model.card.threshold
            summary = summarize(
                logits, labels_of(entries), patients, seed=settings.seed, threshold=threshold
            )
            parts[name] = _Part(len(set(patients)), summary)
    # A fold may be too small to judge by, while all of them together are not.
    own = about_test(total(part.summary for part in parts.values()), settings.classes)
    return _Scored(cell, parts, [text for text in read_metrics(run)["warnings"] if text not in own])


def _study(
    cohort: Cohort, schemes: Schemes, scored: Sequence[_Scored], classes: Sequence[str]
) -> ValidationStudy:
    whole = ALL_SITES if len(cohort.sites) > 1 else next(iter(cohort.sites))
    warnings = over_runs([run.warnings for run in scored])

    def estimate(
        scheme: Scheme, site: str, parts: Sequence[_Part], fold: int | None = None
    ) -> Estimate:
        summary = total(part.summary for part in parts)
        values = figures(summary, classes)
        if site == whole and fold is None:
            values["curves"] = curves(summary.observed, classes)
            warnings.extend(about_test(summary, classes))
        patients = sum(part.patients for part in parts)
        return Estimate(scheme=scheme, site=site, fold=fold, patients=patients, figures=values)

    estimates = []
    for scheme in dict.fromkeys(run.cell.scheme for run in scored):
        parts = [
            item for run in scored if run.cell.scheme == scheme for item in run.by_site.items()
        ]
        for site in dict.fromkeys([*cohort.sites, whole]):
            estimates.append(estimate(scheme, site, [p for n, p in parts if site in (n, whole)]))
    by_fold = [
        estimate("folds", whole, list(run.by_site.values()), run.cell.fold)
        for run in scored
        if run.cell.fold
    ]
    study = ValidationStudy(
        study=KIND,
        synthetic=any(p.synthetic for site in cohort.sites.values() for p in site.pictures()),
        warnings=dict.fromkeys(warnings).keys(),
        classes=classes,
        folds=schemes.folds,
        sites=list(cohort.sites),
        estimates=estimates,
        by_fold=by_fold,
        duplicates=len(cohort.shared),
    )
    return study.replace(tables=tuple(validation_tables.tables(study)))


def _write_findings(out: Path, details: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as aside:
        write_findings(Path(aside), details)
        if details:
            Inventory(out).write(FINDINGS, Path(aside, FINDINGS).read_bytes())
