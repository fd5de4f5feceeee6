"""Feature rows made of random numbers, for tests of the arithmetic."""

import numpy as np

from fedretina.core.rows import Rows
from fedretina.learning.examples import Examples


def examples_of(features, labels):
    return Examples(Rows(features, np.arange(len(features))), labels)


def random_examples(seed, size=50, width=7, classes=4):
    rng = np.random.default_rng(seed)
    labels = rng.choice(classes, size, p=np.arange(2, classes + 2) / sum(range(2, classes + 2)))
    labels[:classes] = range(classes)
    centres = np.random.default_rng(0).normal(size=(classes, width))
    features = (centres[labels] + rng.normal(size=(size, width))) * np.arange(1, width + 1) + 3
    return examples_of(features, labels)
