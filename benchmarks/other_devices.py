"""Real pictures changed as other cameras, scanners and exports would give them.

The gradability check should pass them all. These are imitations, and no real device's images.
"""

import io
from collections.abc import Callable
from functools import reduce

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from fedretina.core.records import Array
from fedretina.imaging.fundus import find_field_of_view
from fedretina.imaging.oct import as_grey, white_wedges

Change = Callable[[Array, Generator], Array]


def as_bytes(levels: Array) -> Array:
    return np.ascontiguousarray(np.clip(levels, 0, 255), np.uint8)


def sized(pixels: Array, width: int, stretch: float = 1) -> Array:
    height = round(stretch * width * len(pixels) / pixels.shape[1])
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))


def cropped(pixels: Array, rng: Generator, least: float, most: float) -> Array:
    height, width = (round(n * rng.uniform(least, most)) for n in pixels.shape[:2])
    top, left = rng.integers(len(pixels) - height + 1), rng.integers(pixels.shape[1] - width + 1)
    return pixels[top : top + height, left : left + width]


def blurred(pixels: Array, percent: float) -> Array:
    """By a Gaussian whose standard deviation is that share of the width."""
    blur = ImageFilter.GaussianBlur(percent / 100 * pixels.shape[1])
    return np.asarray(Image.fromarray(pixels).filter(blur))


def exposed(pixels: Array, gain: float = 1, gamma: float = 1) -> Array:
    return cv2.LUT(pixels, as_bytes(255 * gain * np.linspace(0, 1, 256) ** gamma + 0.5))


def _recompressed(pixels: Array, quality: int) -> Array:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def _tinted(pixels: Array, rng: Generator, most: float) -> Array:
    return as_bytes(np.atleast_3d(pixels) * rng.uniform(1 - most, 1 + most, 3).astype(np.float32))


def _field(rgb: Array) -> Array:
    field = find_field_of_view(rgb)
    return rgb[field.rows, field.columns]


def _borderless(rgb: Array, _: Generator) -> Array:
    height, width = (field := _field(rgb)).shape[:2]
    return field[height // 10 : -height // 10, width // 6 : -width // 6]


def _hazy(rgb: Array, rng: Generator) -> Array:
    """A greyer, bluer fundus, as darker pigment and cooler flashes give."""
    grey, share = as_grey(rgb)[..., None], rng.uniform(0.3, 0.7)
    return as_bytes((1 - share) * rgb + share * grey * np.array([0.95, 1, 1.15]))


def _speckled(scan: Array, rng: Generator) -> Array:
    """A single sweep, not averaged, over a raised noise floor."""
    floor, looks = rng.uniform(20, 60), rng.uniform(4, 12)
    signal = np.hypot(np.where(white_wedges(scan), 0, 0.85 * scan), floor)
    return as_bytes(signal * rng.gamma(looks, 1 / looks, scan.shape))


def _tight(scan: Array, _: Generator) -> Array:
    rows = np.flatnonzero((levels := np.where(scan < 240, scan, 0).mean(1)) > levels.max() * 0.4)
    return scan[max(rows[0] - 10, 0) : rows[-1] + 10]


def _deeper(scan: Array, rng: Generator) -> Array:
    """As from a scanner that looks twice as deep."""
    floor = np.where(white_wedges(scan), 12, scan)
    return as_bytes(np.vstack([floor, rng.normal(np.percentile(floor, 20), 6, scan.shape)]))


def _captioned(pixels: Array, _: Generator) -> Array:
    corner = (8, len(pixels) - 10)
    return cv2.putText(pixels.copy(), "OD 200 um", corner, 0, 0.6, (255, 255, 255), 2)


def _labelled(pixels: Array, rng: Generator) -> Array:
    """A name and a date over the picture's top, and a scale bar."""
    marked, size = pixels.copy(), pixels.shape[1] / 900
    for line, text in enumerate(["ID 0048213  OS  45 deg", "2021-03-04 10:15  Q 27"], start=1):
        corner = (int(rng.integers(4, 20)), round(30 * size * line))
        cv2.putText(marked, text, corner, 0, size, (255, 255, 255), 1, cv2.LINE_AA)
    marked[-14:-11, 12:70] = marked[-50:-11, 12:15] = 255
    return marked


def _framed(pixels: Array, rng: Generator, level: int) -> Array:
    down, across = (round(n * rng.uniform(0.02, 0.15)) for n in pixels.shape[:2])
    sides = (down, down, across, across)
    return cv2.copyMakeBorder(pixels, *sides, cv2.BORDER_CONSTANT, value=(level,) * 3)


def _lit(rgb: Array) -> Array:
    return (cv2.medianBlur(rgb.max(axis=2), 5) > 14)[..., None]


def _surrounded(rgb: Array, rng: Generator) -> Array:
    return as_bytes(np.where(_lit(rgb), rgb, rng.choice([30, 60, 128, 200, 255, 255])))


def _recoloured(rgb: Array, colour: Array) -> Array:
    """To this median colour, with the vessels' contrast in proportion."""
    red, green, _ = np.moveaxis(rgb.astype(np.float32), 2, 0)
    # The blue of the sample's photographs is nearly empty.
    planes = np.dstack([red, green, 0.7 * green + 0.15 * red])
    return as_bytes(planes * (colour / np.median(planes[_lit(rgb)[..., 0]], axis=0)))


def _cool(rgb: Array, rng: Generator) -> Array:
    """From olive through grey to lilac."""
    colour = rng.uniform(70, 150) * np.array([1, rng.uniform(0.75, 1.05), rng.uniform(0.5, 1.1)])
    return _recoloured(rgb, colour)


def _veiled(rgb: Array, rng: Generator) -> Array:
    share = rng.uniform(0.15, 0.35)
    return as_bytes((1 - share) * rgb + share * _lit(rgb) * np.array([170, 160, 150]))


def _vignetted(rgb: Array, rng: Generator) -> Array:
    y, x = np.ogrid[-1 : 1 : len(rgb) * 1j, -1 : 1 : rgb.shape[1] * 1j]
    distances = (x - rng.uniform(-0.4, 0.4)) ** 2 + (y - rng.uniform(-0.4, 0.4)) ** 2
    return as_bytes(rgb * np.exp(-rng.uniform(0.4, 1) * distances)[..., None])


def _sharpened(pixels: Array, rng: Generator) -> Array:
    soft = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(1, 4))
    return as_bytes(pixels + rng.uniform(0.5, 1.5) * (pixels - soft.astype(np.float32)))


def _lasered(rgb: Array, rng: Generator) -> Array:
    """Pale scars, some with pigment, all round the centre."""
    height, width = rgb.shape[:2]
    scars = np.ones((height, width, 3), np.float32)
    for x, y in rng.uniform(0, (width, height), (int(rng.integers(200, 600)), 2)).astype(int):
        if np.hypot(x - width / 2, y - height / 2) > 0.3 * height:
            cv2.circle(scars, (x, y), height // 60, (1.15, 1.45, 1.5), -1)
            cv2.circle(scars, (x, y), int(rng.integers(height // 80)), (0.6, 0.7, 0.9), -1)
    return as_bytes(rgb * cv2.GaussianBlur(scars, (0, 0), 1.5))


def _unpadded(scan: Array, rng: Generator) -> Array:
    """Only some exports have white wedges."""
    floor = np.percentile(scan, 20)
    return as_bytes(np.where(white_wedges(scan), rng.normal(floor, 5, scan.shape), scan))


def _grey_ground(scan: Array, rng: Generator) -> Array:
    """The whole logarithmic range, in which the noise floor is a middle grey."""
    levels = rng.uniform(50, 100) + rng.uniform(0.35, 0.65) * _unpadded(scan, rng)
    return as_bytes(levels + rng.normal(0, rng.uniform(6, 18), scan.shape))


def _black_ground(scan: Array, rng: Generator) -> Array:
    """A viewer's window, which clips the noise and the fainter layers."""
    plain = _unpadded(scan, rng)
    return as_bytes((plain - np.median(plain) - rng.uniform(0, 25)) * rng.uniform(1.2, 2))


def _shallow(scan: Array, rng: Generator) -> Array:
    """Light that fades with depth, as it does at 840 nm without averaging."""
    plain = _unpadded(scan, rng).astype(np.float32)
    signal = (cv2.blur(plain, (9, 5)) - np.median(plain)).clip(0)
    passed = signal.cumsum(axis=0) / (signal.sum(axis=0) + 1)
    faded = plain * (1 - rng.uniform(0.3, 0.7) * (passed > 0.8))
    return _speckled(as_bytes(cv2.blur(faded, (1, 3))), rng)


def _tilted(scan: Array, rng: Generator) -> Array:
    """A short-sighted eye's curve, scanned off centre."""
    rows, columns = np.indices(scan.shape, np.float32)
    x = 2 * columns / scan.shape[1] - 1
    moved = len(scan) * (rng.uniform(-0.2, 0.2) * x + rng.uniform(0, 0.25) * (x**2 - 0.4))
    return cv2.remap(_unpadded(scan, rng), columns, rows + moved, cv2.INTER_LINEAR)


def _part(scan: Array, rng: Generator) -> Array:
    """A narrow strip, taller than it is wide."""
    width = round(scan.shape[1] * rng.uniform(0.3, 0.5))
    left = rng.integers(scan.shape[1] - width)
    return scan[:, left : left + width]


def _with_lines(scan: Array, rng: Generator) -> Array:
    """A viewer's coloured cursor, and its small map in a corner."""
    rgb, side = np.dstack([scan] * 3), len(scan) // 6
    rgb[:, rng.integers(scan.shape[1])] = (0, 255, 0)
    rgb[-side:, -side:] = rng.normal((150, 90, 50), 15, (side, side, 3)).clip(0, 255)
    return rgb


def _small_jpeg(pixels: Array, rng: Generator) -> Array:
    return _recompressed(sized(pixels, int(rng.integers(224, 320))), int(rng.integers(60, 90)))


def _in_turn(*changes: Change) -> Change:
    return lambda pixels, rng: reduce(lambda so_far, change: change(so_far, rng), changes, pixels)


_ANY_DEVICE: dict[str, Change] = {
    "cropped": lambda pixels, rng: cropped(pixels, rng, 0.75, 0.95),
    "reduced to 224 to 400 pixels": lambda pixels, rng: sized(pixels, int(rng.integers(224, 400))),
    "JPEG quality 20 to 50": lambda pixels, rng: _recompressed(pixels, int(rng.integers(20, 50))),
    "other exposure and gamma": lambda pixels, rng: exposed(
        pixels, rng.uniform(0.75, 1.2), rng.uniform(0.7, 1.2)
    ),
    "a caption": _captioned,
    "burnt-in text": _labelled,
    "a black frame": lambda pixels, rng: _framed(pixels, rng, 0),
    "a grey or white frame": lambda pixels, rng: _framed(pixels, rng, int(rng.choice([128, 255]))),
    "sharpened": _sharpened,
    "reduced to 128 pixels": lambda pixels, _: sized(pixels, 128, pixels.shape[1] / len(pixels)),
}
DEVICES: dict[str, dict[str, Change]] = {
    "fundus": {
        **_ANY_DEVICE,
        "tinted": lambda rgb, rng: _tinted(rgb, rng, 0.25),
        "greyer and bluer": _hazy,
        "olive, grey or lilac": _cool,
        "olive, grey or lilac, as a small JPEG": _in_turn(_cool, _small_jpeg),
        "dim brown, as a small JPEG": _in_turn(
            lambda rgb, rng: _recoloured(rgb, rng.uniform(0.7, 1.3) * np.array([75, 48, 30])),
            _small_jpeg,
        ),
        "veiled, as a small JPEG": _in_turn(_veiled, _small_jpeg),
        "vignetted": _vignetted,
        "a grey or white surround": _surrounded,
        "laser scars": _lasered,
        "borderless": _borderless,
        "squeezed to a square": lambda rgb, _: sized(rgb, 512, rgb.shape[1] / len(rgb)),
        "sensor noise": lambda rgb, rng: as_bytes(
            rgb + rng.normal(0, rng.uniform(2, 5), rgb.shape)
        ),
        "cropped, reduced, tinted and recompressed": lambda rgb, rng: _recompressed(
            _tinted(sized(cropped(rgb, rng, 0.85, 1), 400), rng, 0.15), 60
        ),
    },
    "oct": {
        **_ANY_DEVICE,
        "tinted": lambda scan, rng: _tinted(scan, rng, 0.12),
        "heavy speckle": _speckled,
        "a grey, noisy ground": _grey_ground,
        "a clipped, black ground": _black_ground,
        "a faint choroid": _shallow,
        "tilted and curved": _tilted,
        "a tall strip": _part,
        "twice as tall, and speckled": _in_turn(
            _speckled, lambda scan, _: cv2.resize(scan, (512, 1024))
        ),
        "coloured marks": _with_lines,
        "denoised": lambda scan, _: cv2.GaussianBlur(cv2.medianBlur(scan, 5), (0, 0), 1),
        "cut to the retina": _tight,
        "cut to the retina, brightened and enlarged": _in_turn(
            _unpadded, _tight, lambda scan, _: sized(exposed(scan, 1.2, 0.8), 1100)
        ),
        "cut to the retina, on a grey ground": _in_turn(_tight, _grey_ground),
        "twice as deep": _deeper,
        "other aspect ratios": lambda scan, rng: sized(scan, 512, 2 ** rng.uniform(-1, 1)),
        "speckled, reduced and recompressed": lambda scan, rng: _recompressed(
            sized(_speckled(scan, rng), 400), 50
        ),
    },
}
