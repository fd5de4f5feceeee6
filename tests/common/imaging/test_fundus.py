import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fedretina.imaging.fundus import find_field_of_view, frame_fundus, whole_fundus
from fedretina.imaging.graham import graham, graham_original
from fedretina.imaging.shifts.registry import shifted


def photograph(x=400, y=300, radius=260, colour=(190, 90, 40), surround=0, shape=(600, 800)):
    rows, columns = np.mgrid[: shape[0], : shape[1]] + 0.5
    reach = np.hypot(columns - x, rows - y)[..., None] / radius
    return np.where(reach <= 1, (1 - 0.4 * reach**2) * colour, surround).astype(np.uint8)


def painted(where, level):
    pixels = photograph()
    pixels[where] = level
    return pixels


def noisy(pixels):
    noise = np.random.default_rng(0).normal(0, 3, pixels.shape)
    return np.clip(pixels + noise, 0, 255).astype(np.uint8)


@given(x=st.integers(340, 460), y=st.integers(260, 340), radius=st.integers(150, 390))
def test_the_circle_is_found_even_where_the_frame_cuts_it_off(x, y, radius):
    circle = find_field_of_view(photograph(x, y, radius)).circle
    assert circle == pytest.approx((x, y, radius), abs=2.5)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: photograph(colour=(14, 5, 2)), id="very dark"),
        pytest.param(lambda: noisy(photograph(surround=18)), id="grey, noisy surround"),
        pytest.param(lambda: painted(np.s_[5:40, 0:150], 255), id="caption"),
        pytest.param(lambda: painted(np.s_[110:140, 560:610], 150), id="orientation notch"),
        pytest.param(lambda: painted(np.s_[:110], 0), id="black bar"),
        pytest.param(lambda: painted(np.s_[200:400, 500:], 0), id="shadow"),
    ],
)
def test_flaws_do_not_move_the_circle(make):
    assert find_field_of_view(make()).circle == pytest.approx((400, 300, 260), abs=2.5)


def test_the_frame_is_the_circles_box_whatever_the_margin():
    canvas = frame_fundus(photograph(x=330, y=310), 224)
    expected = photograph(112, 112, 112, shape=(224, 224))
    assert canvas.mask.sum() == pytest.approx(np.pi * 112**2, rel=0.01)
    assert np.abs(canvas.pixels - expected.astype(int))[canvas.mask == 1].mean() < 1
    assert ((canvas.mask > 0) & (canvas.mask < 1)).any()
    assert not canvas.pixels[canvas.mask == 0].any()


def test_a_cut_off_photograph_is_padded_not_stretched():
    mask = frame_fundus(photograph(radius=375), 200).mask
    assert np.flatnonzero(mask.any(axis=1))[[0, -1]] == pytest.approx([20, 179], abs=1)
    assert mask.any(axis=0).all()


@pytest.mark.parametrize("level", [0, 150], ids=["black", "borderless"])
def test_a_photograph_without_a_circle_is_used_whole(level):
    canvas = frame_fundus(np.full((300, 600, 3), level, np.uint8), 100)
    expected = np.zeros((100, 100))
    expected[25:75] = 1
    assert np.array_equal(canvas.mask, expected)
    assert (canvas.pixels[25:75] == level).all()


def test_a_lit_rectangle_loses_its_black_border_and_keeps_its_corners():
    pixels = np.zeros((600, 800, 3), np.uint8)
    pixels[100:500, 200:600] = 150
    canvas = frame_fundus(pixels, 100)
    assert canvas.mask.all()
    assert canvas.pixels.min() > 100


def test_a_dark_photograph_is_not_cropped_to_its_optic_disc():
    pixels = photograph(colour=(1, 1, 0)) + photograph(520, 300, 35, (90, 70, 40))
    bright = frame_fundus(pixels, 224).pixels[..., 0] > 40
    assert 0 < bright.mean() < 0.03


def test_fine_detail_is_averaged_not_aliased():
    stripes = np.zeros((1500, 1500, 3), np.uint8) + np.resize(np.uint8([100, 200]), 1500)[:, None]
    assert np.abs(frame_fundus(stripes, 224).pixels - 150.0).mean() < 4


@pytest.mark.filterwarnings("error")
@given(
    height=st.sampled_from([1, 2, 15, 16, 40, 257, 700]),
    width=st.sampled_from([1, 3, 16, 33, 300, 900]),
    channels=st.sampled_from([(), (3,)]),
    lit_share=st.sampled_from([0, 0.05, 0.5, 1]),
)
def test_any_image_gives_a_square(height, width, channels, lit_share):
    lit = np.random.default_rng(0).random((height, width, *channels)) < lit_share
    pixels = np.uint8(200) * lit
    framed = frame_fundus(pixels, 64).pixels
    for square in (framed, graham(pixels, 64), graham_original(pixels, 64)):
        assert (square.shape, square.dtype) == ((64, 64, 3), np.uint8)


def test_every_real_photograph_has_its_cameras_circle(sample_data):
    paths = sorted((sample_data / "idrid").rglob("*.jpg"))[::8]
    radii = [find_field_of_view(np.asarray(Image.open(path))).circle.radius for path in paths]
    assert len(radii) > 60
    assert np.ptp(radii) < 0.02 * np.median(radii)


def test_a_whole_photograph_is_shifted_only_inside_its_field_of_view():
    canvas = whole_fundus(photograph(surround=10), 200)
    assert canvas.mask.sum() == pytest.approx(np.pi * 260**2 / (600 * 800) * 200**2, rel=0.02)
    changed = (shifted(canvas, "light", 3, np.random.default_rng(0)) != canvas.pixels).any(axis=2)
    assert changed[canvas.mask == 1].mean() > 0.9
    assert not changed[canvas.mask == 0].any()
