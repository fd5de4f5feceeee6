"""The sums of a comparison, on made-up scores."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import references
from fedretina.core.records import total
from fedretina.data.manifest import Entry, Manifest
from fedretina.imaging.picture import Picture
from fedretina.learning.model import ModelCard
from fedretina.metrics.assessment import zero_assessment
from fedretina.privacy.dense import from_vector, to_vector, zero_vector
from fedretina.privacy.grids import FINE
from fedretina.protocol.requests.compare import Compared
from fedretina.results.comparison import Paired
from fedretina.settings.tasks import TASKS

PATIENTS = 90


@pytest.mark.parametrize(("task", "sites"), [("dr", 5), ("dr-grade", 2)])
def test_any_split_gives_the_differences_of_the_pooled_predictions(task, sites):
    rng, classes = np.random.default_rng(sites), TASKS[task].classes
    patients = np.arange(PATIENTS).repeat(rng.integers(1, 4, PATIENTS))
    labels, eyes = (
        rng.integers(len(classes), size=len(patients)),
        rng.choice(["left", "right"], len(patients)),
    )
    common = np.eye(len(classes))[labels] + rng.normal(size=(len(labels), len(classes)))
    logits = [
        common,
        common + 0.5 * np.eye(len(classes))[labels] + rng.normal(0, 0.5, common.shape),
    ]
    cards = [ModelCard.model_construct(classes=classes, threshold=None)] * 2
    entries = [
        Entry(Picture(str(n), f"{n:064}"), labels[n], f"p{patient}", "test", eye=str(eyes[n]))
        for n, patient in enumerate(patients)
    ]

    def sums(rows):
        manifest = Manifest.model_construct(entries=tuple(entries[n] for n in rows))
        return Compared.of(manifest, [each[rows] for each in logits], cards, 1)

    site_of = rng.integers(sites, size=PATIENTS)[patients]
    parts = [sums(np.flatnonzero(site_of == site)) for site in range(sites + 1)]
    nothing = zero_assessment(classes)
    zero = parts[-1].replace(first=nothing, second=nothing)
    vector = zero_vector(zero, FINE)
    for part in parts:
        vector.add(to_vector(part, zero, FINE, len(parts)).memory)
    whole = sums(np.arange(len(labels))).figures(classes, 0.1)

    for summed in (total(parts), from_vector(vector, zero, FINE, len(parts))):
        found = summed.figures(classes, 0.1)
        Paired.model_validate(found)
        for which, scores in zip(("first", "second"), logits, strict=True):
            table = pd.DataFrame(softmax(scores, 1), columns=[f"p_{name}" for name in classes])
            names = np.array(classes)
            table = table.assign(
                label=names[labels], prediction=names[cards[0].decisions(softmax(scores, 1))]
            )
            table = references.with_referral(table.assign(patient=patients, eye=eyes), classes)
            references.assert_by_image_eye_and_patient(found[which], table, 0.1)
        for unit in ("eyes", "patients", "referral"):
            first, second, change = (
                found[k].get(unit, found[k]) for k in ("first", "second", "difference")
            )
            for name, bounds in change["intervals"].items():
                assert change[name] == pytest.approx(second[name] - first[name])
                assert bounds is None or bounds[0] <= change[name] <= bounds[1]
        intervals = [each["difference"]["intervals"] for each in (found, whole)]
        assert intervals[0]["accuracy"] == pytest.approx(intervals[1]["accuracy"])
        assert intervals[0]["auc"] == pytest.approx(intervals[1]["auc"], abs=0.005)
        # Unpaired, it would be √2 times as wide as a model's own.
        assert np.ptp(intervals[0]["auc"]) < np.ptp(found["first"]["intervals"]["auc"])
