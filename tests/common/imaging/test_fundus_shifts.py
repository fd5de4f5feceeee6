"""Shen et al.'s formulas again, in float64 with SciPy, fed the numbers that the product drew."""

import math

import cv2
import numpy as np
import pytest
from scipy import ndimage

from fedretina.imaging.fundus import frame_fundus
from fedretina.imaging.shifts.fundus import amplitude
from fedretina.imaging.shifts.registry import Canvas, shifted
from fedretina.synthetic.fundus_lesions import random_lesions
from fedretina.synthetic.fundus_photo import CAMERAS, draw_photo

W = 224


class Recorder:
    """A generator that notes each draw, so that a reference can check its range and reuse it."""

    def __init__(self, seed):
        self._rng, self.draws = np.random.default_rng(seed), []

    def uniform(self, low, high):
        self.draws.append((low, high, self._rng.uniform(low, high)))
        return self.draws[-1][2]

    def integers(self, low, high=None, endpoint=False):
        low, high = (0, low - 1) if high is None else (low, high - (not endpoint))
        self.draws.append((low, high, int(self._rng.integers(low, high + 1))))
        return self.draws[-1][2]

    def replay(self, low, high):
        *bounds, value = self.draws.pop(0)
        assert bounds == pytest.approx([low, high])
        return value


@pytest.fixture(scope="module")
def canvas():
    rng = np.random.default_rng(0)
    photo = draw_photo(CAMERAS["tabletop"], 0.2, random_lesions(3, rng), rng, left_eye=False)
    return frame_fundus(photo, W)


def disc(x, y, radius):
    rows, columns = np.mgrid[:W, :W]
    return (np.hypot(columns - x, rows - y) <= radius).astype(float)


def window(image, x_taps, y_taps, sigma):
    for axis, taps in ((1, x_taps), (0, y_taps)):
        reach = taps // 2
        weights = np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * sigma**2))
        image = ndimage.correlate1d(image, weights / weights.sum(), axis, mode="mirror")
    return image


def light(pixels, mask, draw):
    def luma(image):
        return np.round(image @ [0.299, 0.587, 0.114])[..., None]

    b, c, s = draw(0.7, 1.2), draw(0.6, 1.4), draw(0.6, 1.4)
    image = np.floor(np.clip(b * pixels, 0, 255))
    mean = round(luma(image).mean())
    image = np.floor(np.clip(mean + c * (image - mean), 0, 255))
    image = np.floor(np.clip(luma(image) + s * (image - luma(image)), 0, 255)) / 255

    x, y = draw(84, 140), draw(84, 140)
    ex, ey = max(x, W - x), max(y, W - y)
    inner = W * draw(0.75, 1)
    outer = W * draw(1, 2 * math.floor(math.hypot(ex, ey)) / W) + max(x, y)
    tint = np.array([(141, 238, 238), (177, 195, 147)][draw(0, 1)]) / 255
    ring = image.mean() * abs(disc(x, y, outer // 2) - disc(x, y, inner // 2))
    g = math.floor(abs(2 * max(ex, ey) - inner))
    image = np.clip(image + tint * (window(ring, g, g, 2 * g / 3) if g else ring)[..., None], 0, 1)

    d, x, y = draw(89, 156), draw(56, 168), draw(84, 140)
    a = image.sum() / (3 * mask.sum())
    depth = (-draw(0.26, 0.262) - a * draw(0.05, 0.06)) * (a > 0.25)
    kx, ky = (draw(math.floor(0.55 * d), math.floor(0.75 * d)) for _ in "xy")
    hole = window(depth * disc(x, y, d // 2), kx, ky, 0.8 * max(kx, ky))
    return np.clip(image + hole[..., None], 0, 1)


def blur(pixels, mask, draw):
    sigma = draw(5, 15)
    return window(pixels / 255, draw(sigma // 3, sigma // 2), draw(sigma // 3, sigma // 2), sigma)


def artifact(pixels, mask, draw):
    image = pixels / 255
    for _ in range(draw(5, 10)):
        r = draw(3, 11)
        x, y = draw(r + 1, W - r - 1), draw(r + 1, W - r - 1)
        sigma = 10 + 1.6 * r
        kx, ky = (draw(sigma // 5, sigma // 4) for _ in "xy")
        spot = window(amplitude(r) * disc(x, y, r // 2), kx, ky, sigma)
        image = np.clip(image + spot[..., None], 0, 1)
    return image


@pytest.mark.parametrize("reference", [light, blur, artifact])
@pytest.mark.parametrize("exposure", [1, 0.3], ids=["bright", "too dark for a hole"])
@pytest.mark.parametrize("seed", range(5))
def test_the_default_severity_is_the_published_degradation(canvas, reference, exposure, seed):
    pixels = (canvas.pixels * exposure).astype(np.uint8)
    rng = Recorder(seed)
    found = shifted(Canvas(pixels, canvas.mask, "fundus", framed=True), reference.__name__, 3, rng)
    image = reference(pixels.astype(float), canvas.mask, rng.replay)
    assert not rng.draws
    miss = np.abs(found - np.floor(255 * image * canvas.mask[..., None] + 1e-9))
    assert miss.max() <= 1
    assert miss.mean() < 0.03


def test_spot_amplitudes():
    expected = {3: 0.0318, 6: 0.0685, 11: 0.1307, 18: 0.1946, 25: 0.2029}
    assert {size: round(amplitude(size), 4) for size in expected} == expected


def test_blur_widths_have_the_published_frequencies():
    point = np.zeros((15, 15, 3), np.uint8)
    point[7, 7] = 255
    canvas = Canvas(point, np.ones((15, 15), np.float32), "fundus", framed=True)
    rng = np.random.default_rng(0)
    widths = [shifted(canvas, "blur", 3, rng)[7, :, 0].astype(bool).sum() for _ in range(3000)]
    assert np.bincount(widths)[1::2] / 3000 == pytest.approx([0.05, 0.43, 0.40, 0.12], abs=0.025)


@pytest.mark.parametrize(("severity", "noise"), [(1, 0), (2, 0), (3, 0), (4, 2), (5, 4)])
def test_blur_has_noise_only_above_the_papers_strength(severity, noise):
    flat = Canvas(
        np.full((64, 64, 3), 100, np.uint8), np.ones((64, 64), np.float32), "fundus", framed=True
    )
    result = shifted(flat, "blur", severity, np.random.default_rng(0))
    assert result.std() == pytest.approx(noise, rel=0.05)
    assert result.mean() == pytest.approx(100, abs=0.6)


@pytest.mark.parametrize("name", ["blur", "artifact"])
def test_a_larger_image_than_shens_is_damaged_as_much(canvas, name):
    def damage(side):
        pixels = cv2.resize(canvas.pixels, (side, side))
        enlarged = Canvas(pixels, np.ones((side, side), np.float32), "fundus", framed=True)
        changed = (shifted(enlarged, name, 3, np.random.default_rng(seed)) for seed in range(3))
        return np.mean([np.square(each - pixels.astype(np.float32)).mean() for each in changed])

    assert damage(1024) == pytest.approx(damage(512), rel=0.4)
