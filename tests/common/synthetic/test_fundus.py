import csv

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fedretina.encoders.network import Network
from fedretina.imaging.fundus import find_field_of_view, frame_fundus
from fedretina.imaging.graham import graham
from fedretina.imaging.picture import SYNTHETIC_MARK
from fedretina.synthetic.fundus_folder import write_fundus_folder
from fedretina.synthetic.fundus_lesions import Lesions, Spot, random_lesions
from fedretina.synthetic.fundus_photo import CAMERAS, HEIGHT, WIDTH, draw_photo
from random_models import PLAIN


def written(root, patients, **options):
    write_fundus_folder(root, patients, **options)
    with (root / "labels.csv").open() as table:
        return list(csv.DictReader(table))


def drawn(lesions, camera="tabletop", left_eye=False):
    return draw_photo(CAMERAS[camera], 0.3, lesions, np.random.default_rng(0), left_eye=left_eye)


def test_each_patient_has_two_marked_photographs_with_labels(tmp_path):
    rows = written(tmp_path, 2, seed=0, first_patient=7)
    assert [row["image"] for row in rows] == ["7_left", "7_right", "8_left", "8_right"]
    for row in rows:
        with Image.open(tmp_path / f"{row['image']}.jpeg") as image:
            assert (image.mode, image.info["comment"]) == ("RGB", SYNTHETIC_MARK)


def test_a_patient_depends_on_the_seed_and_not_on_the_others(tmp_path):
    written(tmp_path / "all", 3, seed=0)
    written(tmp_path / "alone", 1, seed=0, first_patient=3)
    written(tmp_path / "other", 1, seed=1, first_patient=3)
    one, same, other = (
        (tmp_path / name / "3_left.jpeg").read_bytes() for name in ("all", "alone", "other")
    )
    assert one == same != other


@pytest.mark.parametrize(("share", "grades"), [(0, "01"), (1, "234")])
def test_a_site_can_hold_one_class(tmp_path, share, grades):
    assert all(r["level"] in grades for r in written(tmp_path, 4, seed=0, referable_share=share))


@pytest.mark.parametrize("options", [{"seed": -1}, {"seed": 0, "referable_share": 40}])
def test_impossible_requests_are_refused(tmp_path, options):
    with pytest.raises(ValueError, match="must"):
        write_fundus_folder(tmp_path, 1, **options)


@pytest.mark.parametrize("grade", range(5))
def test_lesions_follow_the_grading_scale(grade):
    rng = np.random.default_rng(0)
    for lesions in (random_lesions(grade, rng) for _ in range(500)):
        assert bool(lesions.microaneurysms) == (grade >= 1)
        assert bool(lesions.haemorrhages) == (grade >= 2)
        assert bool(lesions.new_vessels) == (grade == 4)
        assert grade >= 2 or not lesions.exudates + lesions.cotton_wool


def test_blood_is_dark_and_exudate_is_bright():
    spot = [Spot(-0.3 + 0j, 0.05, 1)]
    # Both draw the same random numbers, so that nothing else differs.
    change = drawn(Lesions(exudates=spot)) - drawn(Lesions(haemorrhages=spot)).astype(int)
    assert change.min() >= -1
    assert change[..., 1].max() > 100
    assert (change > 1).mean() < 0.01


@pytest.mark.parametrize("left_eye", [True, False])
def test_the_optic_disc_is_on_the_nasal_side(left_eye):
    brightest_column = drawn(Lesions(), left_eye=left_eye)[..., 1].max(axis=0).argmax()
    assert (brightest_column < WIDTH / 2) == left_eye


@pytest.mark.parametrize("camera", CAMERAS)
def test_the_field_of_view_is_the_cameras(camera):
    expected = (WIDTH / 2, HEIGHT / 2, CAMERAS[camera].radius)
    assert find_field_of_view(drawn(Lesions(), camera)).circle == pytest.approx(expected, abs=1.5)


@pytest.mark.slow
def test_a_head_learns_the_grades_but_not_perfectly(tmp_path, resnet18):
    rows = written(tmp_path, 60, seed=0)
    photos = [np.asarray(Image.open(tmp_path / f"{row['image']}.jpeg")) for row in rows]
    pictures = torch.tensor(np.stack([graham(frame_fundus(p, 224).pixels, 224) for p in photos]))
    network = Network.load(resnet18, "cpu", PLAIN)
    with torch.inference_mode():
        features = torch.cat([network.features(batch) for batch in pictures.split(20)]).numpy()
    referable = [int(row["level"]) >= 2 for row in rows]
    head = make_pipeline(StandardScaler(), LogisticRegression(C=0.03))
    patients = np.arange(len(rows)) // 2
    scores = cross_val_predict(
        head, features, referable, groups=patients, cv=GroupKFold(4), method="decision_function"
    )
    assert 0.8 < roc_auc_score(referable, scores) < 0.99
