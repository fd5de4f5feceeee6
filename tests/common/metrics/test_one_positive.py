import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from fedretina.metrics.figures import figures
from fedretina.metrics.summary import summarize


def test_one_missed_positive_gives_figures_without_intervals():
    labels, called = np.repeat([0, 1], [13, 1]), np.repeat([1, 0], [1, 13])
    got = figures(summarize(np.eye(2)[called], labels, np.arange(14), seed=1, threshold=None), "ab")
    assert got["balanced_accuracy"] == pytest.approx((12 / 13 + 0) / 2)
    assert got["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(labels, called))
    assert got["intervals"]["balanced_accuracy"] is None
    assert [name for name, bounds in got["intervals"].items() if bounds] == ["specificity"]
