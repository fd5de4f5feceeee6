"""The band around the retina, for scans that were cropped or resized."""

import numpy as np
import pytest
from PIL import Image

from fedretina.imaging.oct import flatten_retina

LAYERS = np.repeat([170, 90, 130, 70, 230, 110], [14, 30, 16, 30, 16, 34])
TOP = 200
# The band is 160 rows high, and stands for half of a whole scan's 496.
THICKNESS = len(LAYERS) * 160 / 248


def scan(columns=512):
    """Synthetic: flat layers of a known thickness, on noise."""
    profile = np.full(496, 20)
    profile[TOP : TOP + len(LAYERS)] = LAYERS
    noise = np.random.default_rng(0).normal(0, 8, (496, columns))
    return np.clip(profile[:, None] + noise, 0, 255).astype(np.uint8)


def band(pixels):
    return flatten_retina(pixels, 160, 320)


def thickness(pixels):
    """From the first layer to the end of the brightest, which lies 106 rows below."""
    return np.ptp(np.flatnonzero(band(pixels).mean(axis=1) > 140)) * len(LAYERS) / 106


@pytest.mark.parametrize("columns", [384, 512, 1536])
@pytest.mark.parametrize(("above", "below"), [(10, 10), (40, 40), (80, 0), (4, 60)])
def test_a_cropped_scan_is_not_magnified(columns, above, below):
    cropped = scan(columns)[TOP - above : TOP + len(LAYERS) + below]
    assert thickness(cropped) == pytest.approx(THICKNESS, abs=3)


@pytest.mark.parametrize("size", [(512, 496), (224, 224), (512, 256), (768, 300), (1024, 992)])
def test_a_resized_scan_is_not_taken_for_a_cropped_one(size):
    resized = np.asarray(Image.fromarray(scan()).resize(size))
    assert thickness(resized) == pytest.approx(THICKNESS, abs=3)


def test_nor_is_a_resized_scan_whose_retina_is_steep():
    steep = np.column_stack([np.roll(line, (n - 256) // 2) for n, line in enumerate(scan().T)])
    resized = np.asarray(Image.fromarray(steep).resize((512, 256)))
    assert thickness(resized) == pytest.approx(THICKNESS, abs=3)


def test_the_new_rows_hold_the_scans_own_noise_and_no_wedge():
    cropped = scan()[TOP - 20 : TOP + len(LAYERS) + 10].copy()
    cropped[:, :40] = 255
    filled, whole = (band(pixels)[4:16, 40:] for pixels in (cropped, scan()))
    assert filled.mean() == pytest.approx(whole.mean(), abs=2)
    assert filled.std() == pytest.approx(whole.std(), rel=0.25)
    assert np.array_equal(band(cropped), band(cropped.copy()))


@pytest.mark.parametrize("rows", [1, 7, 8, 9, 100])
@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_strip_still_gives_an_input(rows, level):
    assert band(np.full((rows, 512), level, np.uint8)).shape == (160, 320)
