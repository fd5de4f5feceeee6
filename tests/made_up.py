"""Feature rows made of random numbers, for tests of the arithmetic."""

import numpy as np

from fedretina.core.records import total
from fedretina.core.rows import Rows
from fedretina.learning.averaging import Update
from fedretina.learning.examples import Examples
from fedretina.learning.local import LocalResult


def examples_of(features, labels):
    return Examples(Rows(features, np.arange(len(features))), labels)


def weighted_mean(models, images):
    results = (
        LocalResult(parameters=m, images=n, mean_loss=0)
        for m, n in zip(models, images, strict=True)
    )
    return total(Update.of(result, result.images) for result in results).mean(models[0])


def random_examples(seed, size=50, width=7, classes=4):
    rng = np.random.default_rng(seed)
    labels = rng.choice(classes, size, p=np.arange(2, classes + 2) / sum(range(2, classes + 2)))
    labels[:classes] = range(classes)
    centres = np.random.default_rng(0).normal(size=(classes, width))
    features = (centres[labels] + rng.normal(size=(size, width))) * np.arange(1, width + 1) + 3
    return examples_of(features, labels)
