"""Which sections a result folder's page has."""

from pathlib import Path

from fedretina.report.blocks import Page
from fedretina.report.local import findings, sample
from fedretina.report.opening import summary, tiles
from fedretina.report.result import Result
from fedretina.report.sections.card import model_card
from fedretina.report.sections.curves import diagrams
from fedretina.report.sections.joining import joining
from fedretina.report.sections.labels import labels
from fedretina.report.sections.learning import learning
from fedretina.report.sections.mistakes import mistakes
from fedretina.report.sections.shifts import by_shift
from fedretina.report.sections.sites import by_group, by_site
from fedretina.report.studies.heterogeneity import heterogeneity_page
from fedretina.report.studies.robustness import robustness_page
from fedretina.report.studies.study import Study
from fedretina.report.words import counted, listed
from fedretina.results.documents import STUDY

_STUDIES = {"heterogeneity": heterogeneity_page, "robustness": robustness_page}


def page_of(folder: Path) -> Page:
    if (folder / STUDY).exists():
        study = Study.read(folder)
        return _STUDIES[study.about["study"]](study)
    return _result_page(Result.read(folder))


def _result_page(result: Result) -> Page:
    image, files = sample(result), findings(result)
    scored = (mistakes, diagrams, by_site, joining, by_group) if result.test else ()
    private = {"one of the test images": image, "file names that may identify patients": files}
    model = result.card.backbone.architecture.name
    modality = {"oct": "OCT scans", "fundus": "Fundus photographs"}[result.card.pipeline.modality]
    return Page(
        title=_title(result),
        subtitle=f"{modality}: {listed(result.classes)} · {model} · {result.folder.resolve().name}",
        summary=summary(result),
        tiles=tiles(result),
        tested_on="unaltered test images" if result.shifts else "test images",
        warnings=result.metrics.get("warnings", ()),
        private=[what for what, section in private.items() if section.blocks],
        sections=[
            image,
            by_shift(result),
            *(section(result) for section in (labels, learning, *scored, model_card)),
            files,
        ],
    )


def _title(result: Result) -> str:
    if result.shifts:
        return "Robustness to poor images"
    if result.metrics.get("imported"):
        return "An imported model"
    if not result.settings:
        return "Test of a trained model"
    if len(result.sites) > 1:
        return f"A model trained across {counted(len(result.sites), 'site')}"
    return "A model trained in one place"
