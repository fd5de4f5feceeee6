"""How two models differ on the same patients: by image, by eye and by patient."""

from collections.abc import Sequence

from fedretina.metrics.assessment import Assessment
from fedretina.metrics.decision import REFERRAL_CLASSES
from fedretina.metrics.figures import Json, differences
from fedretina.metrics.summary import Summary


def assessed_differences(
    subject: Assessment, other: Assessment, classes: Sequence[str], prevalence: float | None
) -> Json:
    """subject − other, in the shape of `assessed_figures`."""

    def between(mine: Summary, theirs: Summary, names: Sequence[str]) -> Json:
        size = int(mine.observed.confusion.sum())
        return {"n": size, **differences(mine, theirs, names, prevalence)}

    result = between(subject.images, other.images, classes)
    if (mine := subject.referrals) and (theirs := other.referrals):
        if mine.images and theirs.images:
            result["referral"] = between(mine.images, theirs.images, REFERRAL_CLASSES)
        units = {"eyes": (mine.eyes, theirs.eyes), "patients": (mine.patients, theirs.patients)}
        for name, (a, b) in units.items():
            if a and b:
                found = between(a.referral, b.referral, REFERRAL_CLASSES)
                result[name] = found if found["n"] else None
    return result
