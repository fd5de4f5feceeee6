"""Chooses a model's threshold on the sites' validation patients."""

from dataclasses import dataclass

from fedretina.core.errors import DataError
from fedretina.metrics.decision import derives_referral, referable
from fedretina.metrics.figures import Json, point_figures, referral_rates
from fedretina.metrics.thresholds import chosen_threshold
from fedretina.protocol.requests.validate import Validate, Validated
from fedretina.results.warnings import FEWEST_IMAGES
from fedretina.settings.fields import flag
from fedretina_server.training import Fitted, Training


@dataclass(frozen=True)
class Chosen:
    threshold: float | None
    # The validation images, decided at that threshold.
    validated: Validated
    figures: Json


def check_target(training: Training) -> None:
    """Before training: a target needs validation images of the class that it is about."""
    settings = training.settings
    if settings.rule not in ("target_sensitivity", "target_specificity"):
        return
    ill = settings.rule == "target_sensitivity"
    count = int(training.counts.val[referable(settings.classes) == ill].sum())
    images = f"validation images that need {'' if ill else 'no '}referral"
    if not count:
        raise DataError(
            f"{flag(settings.rule)} is met on {images}, and there are none. Add patients, raise "
            "--val-fraction, or give --threshold."
        )
    if count < FEWEST_IMAGES:
        training.warn(
            f"{flag(settings.rule)} was met on few {images} ({count}), so new patients may fall "
            "well short of it. Raise --val-fraction, or add patients."
        )


def choose_threshold(training: Training, fitted: Fitted) -> Chosen:
    settings, classes = training.settings, training.settings.classes
    request = Validate(
        parameters=fitted.parameters,
        class_weights=training.class_weights,
        familiarity=fitted.familiarity,
        threshold=settings.threshold,
        referral=derives_referral(classes) and settings.rule not in (None, "threshold"),
    )
    validated, threshold = training.sites.sum(request).total, settings.threshold
    if threshold is None and (len(classes) == 2 or request.referral):
        scores = (validated.referral or validated.tally).by_class[1]
        threshold = chosen_threshold(scores, settings.operating_point())
        if settings.rule is None:
            validated = validated.replace(tally=validated.tally.at_threshold(threshold))
        elif threshold is None:
            raise DataError(f"No site that is left has the images for {flag(settings.rule)}.")
        else:
            # What a target reached is counted on the images, and not read from a histogram.
            again = request.replace(threshold=threshold, referral=False)
            validated = training.sites.sum(again).total
    figures = point_figures(validated.tally, classes)
    if derives_referral(classes):
        figures["referral"] = referral_rates(validated.tally, classes)
    return Chosen(threshold, validated, figures)
