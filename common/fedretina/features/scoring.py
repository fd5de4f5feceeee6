"""A stored model's scores for image files."""

from collections.abc import Sequence

from scipy.special import softmax

from fedretina.data.manifest import Picture
from fedretina.features.cache import FeatureCache, samples_of
from fedretina.imaging.pipeline import CLEAN, View
from fedretina.models.stored import StoredModel
from fedretina.progress import Progress, silent
from fedretina.records import Array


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


def probabilities_of(logits: Array) -> Array:
    return softmax(logits, axis=1) if len(logits) else logits
