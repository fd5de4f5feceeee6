"""What a reader must know before trusting a result."""

from collections.abc import Mapping, Sequence

from fedretina.metrics.figures import never_predicted
from fedretina.metrics.summary import Tally

SYNTHETIC = "The images are synthetic: these figures say nothing about real eyes."


def about_sites(notes: Mapping[str, Sequence[str]]) -> list[str]:
    """Each note once, with the sites that gave it unless all of them did."""
    sites_by_note: dict[str, list[str]] = {}
    for site, given in notes.items():
        for note in given:
            sites_by_note.setdefault(note, []).append(site)
    return [
        note if len(sites) == len(notes) else f"{', '.join(sites)}: {note}"
        for note, sites in sites_by_note.items()
    ]


def about_absences(absences: Mapping[str, Sequence[str]], exchanges: int) -> list[str]:
    return [
        f"Site {site!r} missed {len(reasons)} of {exchanges} exchanges, and the run went on by "
        f"quorum without it. At first it {reasons[0]}."
        for site, reasons in absences.items()
    ]


def about_test(test: Tally, classes: Sequence[str]) -> list[str]:
    if not test.confusion.any():
        return ["There are no test images, so nothing shows how good the model is."]
    if unused := never_predicted(test, classes):
        return [f"The model never predicts {', '.join(unused)} on the test images."]
    return []
