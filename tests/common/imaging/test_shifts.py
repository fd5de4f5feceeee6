"""What every shift promises, and the physics of the three for OCT."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fedretina.imaging.fundus import frame_fundus
from fedretina.imaging.shifts.registry import CLEAN, SEVERITIES, SHIFTS, Canvas, shifted
from fedretina.synthetic.fundus_lesions import random_lesions
from fedretina.synthetic.fundus_photo import CAMERAS, draw_photo

rng_of = np.random.default_rng
LEVELS_PER_DB = 255 / 40


def slab():
    """A B-scan with a dim vitreous, one bright band from row 100, and a white wedge."""
    grey = np.full((400, 300), 20, np.uint8)
    grey[100:200] = 200
    grey[:10, :50] = 255
    return Canvas(grey, (grey < 255).astype(np.float32), "oct")


@pytest.fixture(scope="module")
def canvases():
    rng = rng_of(0)
    photo = draw_photo(CAMERAS["kiosk"], 0.3, random_lesions(2, rng), rng, left_eye=True)
    return {"fundus": frame_fundus(photo, 224), "oct": slab()}


def psnr(clean, changed):
    return 10 * np.log10(255**2 / np.mean((clean.astype(float) - changed) ** 2))


@pytest.mark.parametrize("name", SHIFTS)
def test_each_severity_does_the_same_damage_more_strongly(canvases, name):
    canvas = canvases[SHIFTS[name].modality]
    clean = shifted(canvas, CLEAN, 3, None).astype(float)
    for seed in (0, 1, 2):  # Not 3, which draws the blur that is one pixel wide.
        changes = [(shifted(canvas, name, s, rng_of(seed)) - clean).ravel() for s in SEVERITIES]
        sizes = np.linalg.norm(changes, axis=1)
        assert (np.diff([0, *sizes]) > 0).all()
        assert changes[1] @ changes[2] / (sizes[1] * sizes[2]) > 0.85


@pytest.mark.parametrize("name", SHIFTS)
def test_the_seed_alone_decides_and_the_canvas_is_left_alone(canvases, name):
    canvas = canvases[SHIFTS[name].modality]
    pixels, mask = canvas.pixels.copy(), canvas.mask.copy()
    first, other, again = (shifted(canvas, name, 5, rng_of(seed)) for seed in (1, 2, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert np.array_equal(canvas.pixels, pixels)
    assert np.array_equal(canvas.mask, mask)
    assert np.array_equal(first[mask == 0], pixels[mask == 0])


def test_the_clean_arm_changes_nothing_inside_the_mask(canvases):
    for canvas in canvases.values():
        inside = canvas.mask == 1
        assert np.array_equal(shifted(canvas, CLEAN, 3, None)[inside], canvas.pixels[inside])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SHIFTS)
@given(
    height=st.integers(1, 70),
    width=st.integers(1, 70),
    brightest=st.sampled_from([0, 3, 255]),
    masked=st.booleans(),
    severity=st.sampled_from(SEVERITIES),
)
def test_any_image_can_be_shifted(name, height, width, brightest, masked, severity):
    modality = SHIFTS[name].modality
    shape = (height, height, 3) if modality == "fundus" else (height, width)
    pixels = rng_of(0).integers(0, brightest, shape, np.uint8, endpoint=True)
    canvas = Canvas(pixels, np.full(shape[:2], not masked, np.float32), modality)
    result = shifted(canvas, name, severity, rng_of(width))
    assert (result.shape, result.dtype) == (shape, np.uint8)


@pytest.mark.parametrize(
    ("name", "severity", "message"),
    [("light", 3, "no oct shift"), ("fog", 3, "speckle"), ("speckle", 6, "severity")],
)
def test_a_wrong_request_is_named(name, severity, message):
    with pytest.raises(ValueError, match=message):
        shifted(slab(), name, severity, rng_of(0))


@pytest.mark.parametrize(("severity", "contrast"), [(1, 0.2), (3, 0.55), (5, 0.95)])
def test_speckle_keeps_the_mean_intensity_and_has_its_contrast(severity, contrast):
    band = shifted(slab(), "speckle", severity, rng_of(0))[100:200]
    intensity = 10 ** ((band - 200.0) / LEVELS_PER_DB / 10)
    assert intensity.mean() == pytest.approx(1, abs=0.03)
    assert intensity.std() == pytest.approx(contrast, rel=0.05)


@pytest.mark.parametrize(("severity", "loss_db"), [(1, 2), (3, 6), (5, 12)])
def test_a_weak_signal_dims_the_tissue_but_not_the_noise_floor(severity, loss_db):
    result = shifted(slab(), "weak-signal", severity, rng_of(0))
    assert (200 - result[100:200].mean()) / LEVELS_PER_DB == pytest.approx(loss_db, abs=0.2)
    assert result[200:].mean() == pytest.approx(20, abs=4)


def test_vessels_shadow_a_few_columns_from_below_the_surface():
    result = shifted(slab(), "vessel-shadow", 3, rng_of(0))
    change = result - slab().pixels.astype(int)
    assert not change[:100].any()
    assert not change[200:].any()
    assert 0.04 < (change[150] < 0).mean() < 0.33
    assert change.max() == 0
    assert 7 <= -change.min() / LEVELS_PER_DB <= 10


@pytest.mark.parametrize(
    ("name", "low", "high"), [("light", 15, 21), ("blur", 31, 39), ("artifact", 41.9, 49.8)]
)
def test_strength_on_real_photographs(sample_data, name, low, high):
    found = []
    for seed, path in enumerate(sorted((sample_data / "idrid").rglob("*.jpg"))[::16]):
        canvas = frame_fundus(np.asarray(Image.open(path)), 224)
        clean, changed = (shifted(canvas, arm, 3, rng_of(seed)) for arm in (CLEAN, name))
        if (clean != changed).any():
            found.append(psnr(clean, changed))
    assert low < np.median(found) < high
