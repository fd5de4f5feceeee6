import numpy as np
import pytest
from PIL import Image

from fedretina.imaging.picture import SYNTHETIC_MARK
from fedretina.synthetic.oct_folder import write_oct_folder
from fedretina.synthetic.oct_lesions import HEIGHT, LESIONS_BY_CLASS, WIDTH, Lesions, Spot, dome
from fedretina.synthetic.oct_scan import Eye, draw_scan

# Flat and quiet, with Bruch's membrane near row 200.
EYE = Eye(
    fovea=192,
    pit_spread=24,
    thickness=1,
    nasal_side=1,
    level=200,
    tilt=0,
    curvature=0,
    choroid_thickness=30,
    gain=1,
    noise_floor=0.05,
    speckle=0.08,
)


def written(root, patients, **options):
    write_oct_folder(root, patients, **options)
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.glob("*/*")}


def drawn(lesions):
    return draw_scan(EYE, lesions, np.random.default_rng(0)).astype(float)


def band(scan, column):
    """Brightness by row around a column, without the rows that a white border can reach."""
    profile = scan[:, column - 3 : column + 4].mean(axis=1)
    profile[:90] = profile[300:] = 0
    return profile


def surface_row(scan, column):
    return int(np.argmax(band(scan, column) > 60))


def deepest_bright_row(scan, column):
    profile = band(scan, column)
    return int(np.flatnonzero(profile > 0.85 * profile.max())[-1])


def sample(label, severity):
    return [LESIONS_BY_CLASS[label](np.random.default_rng(n), severity, 192) for n in range(40)]


def test_patient_numbers_run_on_across_classes(tmp_path):
    files = written(tmp_path, {"NORMAL": 1, "CNV": 2, "DME": 0}, seed=0, first_patient=7)
    assert sorted(files) == [
        "CNV/CNV-7-1.jpeg",
        "CNV/CNV-7-2.jpeg",
        "CNV/CNV-8-1.jpeg",
        "CNV/CNV-8-2.jpeg",
        "NORMAL/NORMAL-9-1.jpeg",
        "NORMAL/NORMAL-9-2.jpeg",
    ]


def test_every_scan_is_a_distinct_marked_grey_jpeg(tmp_path):
    files = written(tmp_path, dict.fromkeys(LESIONS_BY_CLASS, 3), seed=0, scans_per_patient=3)
    assert len(set(files.values())) == 36
    for name in files:
        with Image.open(tmp_path / name) as image:
            assert (image.format, image.mode, image.size) == ("JPEG", "L", (WIDTH, HEIGHT))
            assert image.info["comment"] == SYNTHETIC_MARK


def test_the_seed_decides_the_bytes(tmp_path):
    first = written(tmp_path / "first", {"CNV": 1, "DME": 1}, seed=1)
    assert written(tmp_path / "again", {"DME": 1, "CNV": 1}, seed=1) == first
    other = written(tmp_path / "other", {"CNV": 1, "DME": 1}, seed=2)
    assert set(other.values()).isdisjoint(first.values())


def test_a_patient_does_not_depend_on_the_rest_of_the_folder(tmp_path):
    crowd = written(tmp_path / "crowd", {"CNV": 2, "DME": 2}, seed=1, scans_per_patient=3)
    alone = written(tmp_path / "alone", {"DME": 1}, seed=1, first_patient=4)
    assert alone == {name: crowd[name] for name in ("DME/DME-4-1.jpeg", "DME/DME-4-2.jpeg")}


@pytest.mark.parametrize(
    ("patients", "options", "message"),
    [
        ({"CNV": 1, "GLAUCOMA": 1}, {}, "GLAUCOMA"),
        ({"CNV": -1}, {}, "negative"),
        ({"CNV": 1}, {"first_patient": -1}, "negative"),
        ({"CNV": 1}, {"scans_per_patient": 0}, "at least 1"),
    ],
)
def test_bad_arguments_write_nothing(tmp_path, patients, options, message):
    with pytest.raises(ValueError, match=message):
        write_oct_folder(tmp_path, patients, seed=0, **options)
    assert not list(tmp_path.iterdir())


def test_a_druse_lifts_the_rpe_only_where_it_lies():
    healthy, diseased = drawn(Lesions()), drawn(Lesions(drusen=14 * dome(120, 20)))
    assert 11 <= deepest_bright_row(healthy, 120) - deepest_bright_row(diseased, 120) <= 17
    np.testing.assert_allclose(diseased[:, 200:], healthy[:, 200:], atol=1)


def test_swelling_raises_the_surface_and_leaves_the_rpe():
    healthy, diseased = drawn(Lesions()), drawn(Lesions(swelling=25 * dome(120, 60)))
    assert 22 <= surface_row(healthy, 120) - surface_row(diseased, 120) <= 30
    assert abs(deepest_bright_row(healthy, 120) - deepest_bright_row(diseased, 120)) <= 2


@pytest.mark.parametrize(("kind", "sign"), [("cysts", -1), ("exudates", 1)])
def test_cysts_are_dark_and_exudates_bright(kind, sign):
    healthy, diseased = drawn(Lesions()), drawn(Lesions(**{kind: [Spot(120, 0.5, 24, 20)]}))
    top = surface_row(healthy, 120)
    assert sign * (diseased - healthy)[top + 18 : top + 30, 114:126].mean() > 35


def test_each_class_has_its_own_signs():
    assert all(eye.drusen.any() and not eye.cysts for eye in sample("DRUSEN", 0.5))
    assert all(eye.cysts and not eye.rpe_lift.any() for eye in sample("DME", 0.5))
    assert all(eye.detachment.any() for eye in sample("CNV", 0.5))
    assert all(eye.rpe_lift.max() <= 4 and not eye.cysts for eye in sample("NORMAL", 1))


@pytest.mark.parametrize(
    ("label", "sign"), [("DRUSEN", "drusen"), ("DME", "swelling"), ("CNV", "detachment")]
)
def test_lesions_grow_with_severity(label, sign):
    mild, severe = (sum(getattr(eye, sign).sum() for eye in sample(label, s)) for s in (0.1, 0.9))
    assert severe > 3 * mild
