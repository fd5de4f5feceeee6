"""What a run's folder tells about its model, for the results of scoring that model."""

from pathlib import Path

from pydantic import ValidationError

from fedretina.learning.model import ModelCard
from fedretina.metrics.figures import Json
from fedretina.results.documents import Origin, Referral, read_metrics


def about_model(run: Path, card: ModelCard, prevalence: float | None = None) -> Json:
    """The fields `model`, `origin` and `referral`. A model file by itself tells less."""
    try:
        kept = read_metrics(run if run.is_dir() else run.parent)
        # An evaluation's folder has the model's id too, and does not tell how it was made.
        kept = kept if kept.get("run_id") == card.run_id and "model" not in kept else {}
        origin = Origin.model_validate(kept["origin"]) if kept.get("origin") else None
    except (OSError, ValueError, TypeError, ValidationError):
        kept, origin = {}, None
    usual = None if not kept else "given" if kept.get("imported") else "youden"
    return {"model": card, "origin": origin, "referral": Referral.of(card, usual, prevalence)}
