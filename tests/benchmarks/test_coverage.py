import numpy as np
from benchmarks.coverage import DESIGNS, coverage


def test_intervals_mostly_hold_the_truth_on_few_patients_with_several_images():
    held = coverage(DESIGNS["15 in 60, 1-5 images"], 60, models=3, population=20_000)
    assert {"sensitivity", "ece", "auc, difference", "ppv, stated prevalence"} <= held.keys()
    assert min(map(np.mean, held.values())) > 0.83
    assert 0.93 < np.mean(np.concatenate(list(held.values()))) < 0.98
