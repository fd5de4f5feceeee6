"""A trained model, and its scores for image files."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from fedretina.core.progress import Progress, silent
from fedretina.core.records import Array, Record
from fedretina.encoders.backbone import Backbone, BackboneSpec
from fedretina.features.cache import FeatureCache, samples_of
from fedretina.imaging.picture import Picture
from fedretina.learning.familiarity import Familiarity
from fedretina.learning.head import Head
from fedretina.settings.pipeline import CLEAN, Pipeline, View
from fedretina.settings.recipe import FeatureSet

FORMAT = 1


class ModelCard(Record):
    format: int = FORMAT
    run_id: str
    task: str
    classes: tuple[str, ...]
    pipeline: Pipeline
    features: FeatureSet
    backbone: BackboneSpec
    # With two classes: the probability from which the second is predicted.
    threshold: float | None
    synthetic: bool

    def as_computed(self) -> "ModelCard":
        """Without options that changed nothing. Sites compare a request's card as it was sent."""
        if not self.backbone.architecture.pools_itself:
            return self
        return self.replace(pipeline=self.pipeline.replace(pooling="mean"), features="final")


@dataclass(frozen=True)
class StoredModel:
    card: ModelCard
    backbone: Backbone
    head: Head
    familiarity: Familiarity | None = None


def logits_by_view(
    model: StoredModel,
    pictures: Sequence[Picture],
    views: Sequence[View],
    device: str,
    progress: Progress = silent,
) -> list[Array]:
    cache = FeatureCache(model.backbone, model.card.pipeline)
    cache.fill(samples_of(pictures, views), device, progress)
    rows = (cache.rows(samples_of(pictures, [view]), model.card.features) for view in views)
    return [model.head.logits(each) for each in rows]


def logits_of(
    model: StoredModel, pictures: Sequence[Picture], device: str, progress: Progress = silent
) -> Array:
    return logits_by_view(model, pictures, [CLEAN], device, progress)[0]


def unfamiliar(model: StoredModel, pictures: Sequence[Picture]) -> Array:
    """For pictures that have been scored: whether each is unlike the training images."""
    if model.familiarity is None:
        return np.zeros(len(pictures), bool)
    cache = FeatureCache(model.backbone, model.card.pipeline)
    rows = cache.rows(samples_of(pictures), model.card.features)
    return model.familiarity.distances(rows) > model.familiarity.limit


def probabilities_of(logits: Array) -> Array:
    return softmax(logits, axis=1) if len(logits) else logits
