"""Every kind of task can be learnt privately, and gives an ordinary model."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from clinic_files import identify
from fedretina.imaging.preprocess import network_inputs
from fedretina.learning.head import in_grade_order
from fedretina.results.model_file import open_model
from fedretina.settings.pipeline import CLEAN
from local import federate, head, metrics

QUICK = {"epsilon": 50, "features": "final", "rounds": 3, "clients": 1, "precision": "float32"}
STAGES = {
    "task": "stage",
    "modality": "fundus",
    "classes": ["none", "early", "late"],
    "referable": ["late"],
    "ordered": True,
    "synonyms": {"none": [0], "early": [1, 2], "late": [3, 4]},
}


@pytest.mark.parametrize(
    "options", [{"task": "dr-grade", "target_sensitivity": 0.8}, STAGES], ids=["grades", "declared"]
)
def test_grades_keep_their_order_and_their_referral(fundus_sites, tiny, tmp_path, options):
    run = federate(tmp_path, fundus_sites[:1], **QUICK, **tiny, **options)
    assert head(run) == pytest.approx(in_grade_order(head(run)), rel=1e-4, abs=1e-6)
    assert np.ptp(head(run)) > 0
    result = metrics(run)
    assert {"kappa", "referral"} <= result["test"].keys()
    assert (result["threshold"] is not None) == ("target_sensitivity" in options)


def test_a_hardened_private_model_is_exported_with_its_answers(cli, fundus_sites, tiny, tmp_path):
    options = {"task": "dr", "harden": True, "test_fraction": 0.3}
    run = federate(tmp_path, fundus_sites[1:2], **QUICK, **tiny, **options)
    assert cli("export", run, "--out", tmp_path / "model.onnx")[0] == 0
    table, pipeline = pd.read_csv(run / "predictions.csv"), open_model(run).card.pipeline
    pictures = identify(list(map(Path, table["path"])))
    pixels = np.stack([network_inputs(each, pipeline, [CLEAN])[0] for each in pictures])
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"pictures": pixels})
    # In log-odds, since noise may push all the probabilities close to 0 or 1.
    exported, own = (np.diff(np.log(p)) for p in (found, table.filter(regex="^p_").to_numpy()))
    assert np.ptp(exported) > 0.005
    assert exported == pytest.approx(own, abs=1e-3)
