"""A reply, field by field, in words for somebody who must approve it."""

from collections.abc import Iterator, Mapping

import numpy as np

from fedretina.core.records import Record

# By the last name in a field's path. The tests preview every kind of reply.
MEANINGS = {
    "fingerprint": "a hash of the public model weights",
    "manifest": "a hash over all images and the run's id, to notice a change",
    "train": "training images of each class",
    "val": "validation images of each class",
    "test": "test images of each class",
    "second_moments": "whether the site sends second moments",
    "synthetic": "whether any image is a generated one",
    "notes": "warnings about the data, as counts",
    "count": "training images",
    "total": "each feature, summed over the training images",
    "squares": "each feature's square, summed likewise",
    "class_counts": "training images of each class",
    "class_totals": "each feature, summed over each class",
    "products": "each pair of features' product, summed (second moments)",
    "mass": "the weighted number of training images",
    "weight": "the gradient, summed over the training images",
    "bias": "the gradient, summed over the training images",
    "losses": "losses, summed over images",
    "flat_losses": "losses against no label, summed over images",
    "images": "the number of images used",
    "correct": "images classified correctly",
    "parameters": "the model after training on this site's images",
    "control_change": "the change in this site's mean gradient",
    "mean_loss": "the mean training loss",
    "confusion": "images by true and predicted class",
    "class_losses": "losses, summed over each class",
    "squared_error": "squared errors, summed over images",
    "bins": "the score ranges that occur; most hold a single image",
    "coarseness": "how wide those ranges are",
    "counts": "images in each range",
    "positives": "of those, the ones of the class, or classified correctly",
    "score_sums": "the scores in each range, summed",
    "code": "the kind of failure, from a fixed list",
    "rule": "the policy's setting that refused, by name",
}
_MOST_SHOWN = 16


def rows_of(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str, str]]:
    """Each field's path, its content or size, and its meaning."""
    if isinstance(value, Record | Mapping):
        for name, field in dict(value).items():
            yield from rows_of(field, (*path, name))
    elif isinstance(value, tuple) and value and isinstance(value[0], Record):
        yield from rows_of(value[0], (*path[:-1], f"{path[-1]}[each of {len(value)}]"))
    elif value is not None:
        # Below these two, the names are a model's own.
        named = [name for name in path if name in ("parameters", "control_change")] or path
        yield ".".join(path), _content(value, path), MEANINGS[named[-1]]


def _content(value: object, path: tuple[str, ...]) -> str:
    if isinstance(value, float) or (isinstance(value, np.ndarray) and value.size == 1):
        return "1 number"
    if isinstance(value, np.ndarray):
        if len(path) == 1 and value.size <= _MOST_SHOWN:
            return ", ".join(map(str, value))
        return " × ".join(f"{length:,}" for length in value.squeeze().shape) + " numbers"
    if isinstance(value, tuple):
        return f"{len(value)}, given below" if value else "none"
    return str(value) if len(str(value)) <= _MOST_SHOWN else f"{str(value)[:_MOST_SHOWN]}…"
