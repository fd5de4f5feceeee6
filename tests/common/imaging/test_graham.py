"""Both variants against SciPy, in floating point."""

import numpy as np
import pytest
from scipy import ndimage

from fedretina.imaging.graham import graham, graham_original


def eye(radius, shape):
    rows, columns = np.indices(shape) + 0.5
    inside = np.hypot(rows - shape[0] / 2, columns - shape[1] / 2) <= radius
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(*shape, 3)), (3, 3, 0))
    return (inside[..., None] * ((170, 90, 50) + 80 * texture)).astype(np.uint8)


def resized(image, height, width):
    zoom = (height / image.shape[0], width / image.shape[1], 1)
    return np.rint(ndimage.zoom(image.astype(float), zoom, order=1, grid_mode=True, mode="nearest"))


def detail(image, sigma):
    mean = ndimage.gaussian_filter(image, (sigma, sigma, 0), mode="mirror", truncate=3)
    return np.clip(4 * (image - np.rint(mean)) + 128, 0, 255)


def assert_close(found, expected):
    # OpenCV resizes and blurs in fixed point: each may be a level off, and that is multiplied by 4.
    assert np.abs(found - expected).max() <= 8
    assert np.abs(found - expected).mean() < 1


def test_the_papers_variant_drops_dark_lines_then_stretches():
    pixels = eye(260, (440, 640))
    pixels[200:210] = 7
    lit = pixels @ [0.299, 0.587, 0.114] > 7.5
    cropped = pixels[np.ix_(lit.any(axis=1), lit.any(axis=0))]
    assert cropped.shape == (430, 520, 3)
    assert_close(graham(pixels, 224), detail(resized(cropped, 224, 224), 10))


def test_the_original_scales_the_eye_and_greys_its_rim():
    pixels = eye(400, (800, 800))
    expected = detail(resized(pixels, 600, 600), 10)
    rows, columns = np.indices((600, 600))
    expected[np.hypot(rows - 300, columns - 300) > 270] = 128
    assert_close(graham_original(pixels, 600), expected)


def test_the_original_ignores_the_margin():
    pixels = eye(224, (448, 448))
    wide = np.pad(pixels, ((40, 40), (150, 150), (0, 0)))
    assert np.array_equal(graham_original(wide, 224), graham_original(pixels, 224))


@pytest.mark.parametrize("method", [graham, graham_original])
@pytest.mark.parametrize("level", [0, 5, 90, 255])
def test_a_constant_image_becomes_grey(method, level):
    assert (method(np.full((90, 120, 3), level, np.uint8), 224) == 128).all()


def test_a_lone_bright_disc_is_not_enlarged():
    pixels = eye(20, (224, 224))
    assert_close(graham(pixels, 224), detail(pixels.astype(float), 10))
