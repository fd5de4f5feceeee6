import numpy as np
import pytest

from fedretina.metrics.summary import summarize
from fedretina.results.warnings import about_test


def warned(healthy, sick, *, images_each=1, wrong_every=10**6):
    """The warnings for so many patients of each class, of whom every n-th is misjudged."""
    labels = np.repeat([0, 1], [healthy, sick])
    patients = np.arange(len(labels))
    logits = np.eye(2)[labels ^ ((patients + 1) % wrong_every == 0)]
    images = (each.repeat(images_each, axis=0) for each in (logits, labels, patients))
    return about_test(summarize(*images, seed=1, threshold=None), ["healthy", "sick"])


@pytest.mark.parametrize(
    ("test_set", "reason"),
    [
        ({"healthy": 200, "sick": 29}, "each class needs 30 images, and it has 29 of sick."),
        ({"healthy": 200, "sick": 2, "images_each": 128}, "of sick come from a handful"),
        ({"healthy": 30, "sick": 30, "wrong_every": 2}, "could be anywhere from"),
    ],
)
def test_a_test_set_too_small_to_tell_says_why(test_set, reason):
    (warning,) = warned(**test_set)
    assert "too small to tell" in warning
    assert reason in warning


def test_enough_patients_give_no_warning():
    assert warned(30, 30) == warned(200, 200, wrong_every=2) == []


def test_a_class_that_is_absent_is_named_twice():
    never, small = warned(100, 0)
    assert "never predicts sick" in never
    assert "0 of sick" in small


@pytest.mark.parametrize(
    ("fraction", "ending"),
    [
        (None, "how good the model is."),
        (0, "because --test-fraction is 0. Raise it, or give --test."),
        (0.1, "0.1 none was drawn. Add patients, raise --test-fraction, or give --test."),
    ],
)
def test_an_empty_test_set_gives_its_reason_and_remedy(fraction, ending):
    nothing = np.empty(0, int)
    empty = summarize(np.empty((0, 2)), nothing, nothing, seed=1, threshold=None)
    (warning,) = about_test(empty, ["healthy", "sick"], test_fraction=fraction)
    assert warning.startswith("There are no test images")
    assert warning.endswith(ending)
