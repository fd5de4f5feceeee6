"""Pictures that the gradability check should refuse.

Limits were chosen on the `tuning` kinds. A change to the check that looks at the `held-out` kinds
makes them tuning kinds, and needs new ones.
"""

import gzip
import io
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure
from numpy.random import Generator
from PIL import Image
from pydicom.pixels import pixel_array

from benchmarks.other_devices import Change, as_bytes, blurred, cropped, exposed, sized
from fedretina.core.records import Array
from fedretina.imaging.graham import graham
from fedretina.imaging.oct import as_grey

_SHIPPED = {
    "tuning": {
        "scenes": "skimage/data astronaut.png camera.png chelsea.png coffee.png rocket.jpg",
        "textures": "skimage/data brick.png coins.png moon.png cell.png chessboard_RGB.png",
        "a printed page": "skimage/data page.png",
        "CT": "pydicom/data/test_files CT_small.dcm",
        "landscape and flower": "sklearn/datasets/images china.jpg flower.jpg",
        "portrait": "matplotlib/mpl-data/sample_data grace_hopper.jpg",
        "objects": "skimage/data motorcycle_left.png clock_motion.png",
        "ground and sky": "skimage/data grass.png gravel.png hubble_deep_field.jpg",
        "histology": "skimage/data ihc.png",
        "handwriting and graphics": "skimage/data text.png color.png logo.png horse.png",
        "MR and a phantom": "pydicom/data/test_files MR_small.dcm examples_overlay.dcm "
        "../../../skimage/data/phantom.png",
        "ultrasound": "pydicom/data/test_files examples_rgb_color.dcm examples_palette.dcm "
        "examples_ybr_color.dcm",
    },
    "held-out": {
        "faces": "skimage/data lfw_subset.npy",
        "a film still and clip art": "skimage/data no_time_for_that_tiny.gif "
        "../../matplotlib/mpl-data/sample_data/Minduka_Present_Blue_Pack.png "
        "../../matplotlib/mpl-data/sample_data/logo2.png",
        "maps of height": "matplotlib/mpl-data/sample_data jacksboro_fault_dem.npz topobathy.npz",
        "CT and MR of the head": "pydicom/data/test_files 693_J2KI.dcm "
        "../../../matplotlib/mpl-data/sample_data/s1045.ima.gz",
        "a bone scan and a dose map": "pydicom/data/test_files JPEG2000.dcm rtdose.dcm",
        "test cards": "pydicom/data/test_files SC_rgb_rle.dcm",
    },
}
_EACH = 12


def wrong_pictures(
    group: str, own: Sequence[Array], other: Sequence[Array], modality: str, rng: Generator
) -> Iterator[tuple[str, Array]]:
    """Each with its kind. `own` are real pictures of the modality, and `other` of the other."""
    for kind, listed in _SHIPPED[group].items():
        folder, *names = listed.split()
        package, _, below = folder.partition("/")
        for name in names:
            pixels = _shipped(Path(str(files(package)), below, name))
            yield from ((kind, each) for each in _disguised(pixels, modality, rng))
    for kind, draw in _DRAWN[group].items():
        yield from ((kind, as_bytes(draw(rng))) for _ in range(_EACH))
    for kind, change in _SPOILT[group, modality].items():
        yield from ((kind, as_bytes(change(pixels, rng))) for pixels in own[: 2 * _EACH])
    for pixels in other[: 2 * _EACH]:
        yield "the other modality", pixels if modality == "fundus" else as_grey(pixels)


def _shipped(path: Path) -> Array:
    match path.suffix:
        case ".dcm":
            pixels = pixel_array(path, index=0)
        case ".gz":
            pixels = np.frombuffer(gzip.decompress(path.read_bytes()), ">u2").reshape(256, 256)
        case ".npz":
            pixels = max(np.load(path).values(), key=np.size)
        case ".npy":
            pixels = np.hstack(np.load(path)[:2])
        case _:
            pixels = np.asarray(Image.open(path).convert("RGB"))
            return pixels if len(pixels) > 150 else sized(pixels, 512)
    rgb = pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)
    return sized(as_bytes(255.0 * rgb / rgb.max()), 512)


def _disguised(rgb: Array, modality: str, rng: Generator) -> Iterator[Array]:
    """The whole and five parts, each also made like the modality: grey, or round and orange."""
    for number, part in enumerate([rgb, *(cropped(rgb, rng, 0.4, 0.8) for _ in range(5))]):
        yield part
        tint = (1.1, 0.6, 0.3) if number % 2 else (1, 1, 1)
        yield as_grey(part) if modality == "oct" else _round(as_bytes(sized(part, 448) * tint))


def _round(rgb: Array) -> Array:
    height, width = rgb.shape[:2]
    y, x = np.ogrid[:height, :width]
    inside = np.hypot(x - width / 2, y - height / 2) < 0.48 * min(height, width)
    return np.asarray(rgb * inside[..., None])


def _cloud(rng: Generator, grain: int) -> Array:
    return cv2.resize(rng.normal(size=(grain, grain)), (448, 448), interpolation=cv2.INTER_CUBIC)


def _writing(rng: Generator, paper: int, lines: int) -> Array:
    page = np.full((480, 640, 3), paper, np.uint8)
    for line in range(lines):
        words = "".join(rng.choice(list("etaoinshrdlu   "), rng.integers(20, 70)))
        cv2.putText(page, words, (10, 240 + 22 * (line - lines // 2)), 0, 0.6, (255 - paper,) * 3)
    return page


def _lid(rng: Generator) -> Array:
    light = 1 + 0.12 * _cloud(rng, 4) + rng.uniform(0, 0.03) * _cloud(rng, 300)
    return _round(light[..., None] * rng.uniform((150, 70, 30), (230, 150, 120)))


def _chart(rng: Generator) -> Array:
    figure = Figure(figsize=(6, 4), dpi=80, facecolor=str(rng.choice(["white", "black", "wheat"])))
    axes = figure.subplots()
    axes.set_facecolor(figure.get_facecolor())
    axes.plot(rng.normal(size=(80, rng.integers(1, 4))).cumsum(axis=0))
    figure.savefig(file := io.BytesIO())
    return np.asarray(Image.open(file).convert("RGB"))


def _screen(rng: Generator) -> Array:
    screen = _writing(rng, int(rng.choice([30, 240])), int(rng.integers(2, 16)))
    for corners in rng.integers(0, 600, (5, 2, 2)).tolist():
        cv2.rectangle(screen, corners[0], corners[1], rng.integers(0, 255, 3).tolist(), 8)
    screen[:30] = rng.integers(0, 255, 3)
    return screen


def _outer_eye(rng: Generator) -> Array:
    face = as_bytes(
        (1 + 0.08 * _cloud(rng, 5))[..., None] * (200, 140, 115) * rng.uniform(0.5, 1.1)
    )
    cv2.ellipse(face, (224, 224), (190, int(rng.integers(60, 120))), 0, 0, 360, (230, 220, 215), -1)
    cv2.circle(face, (224, 224), 70, rng.integers(40, 130, 3).tolist(), -1)
    cv2.circle(face, (224, 224), 28, (10, 8, 8), -1)
    return _round(cv2.GaussianBlur(face, (0, 0), 2) + rng.normal(0, 2, face.shape))


def _stripes(rng: Generator) -> Array:
    y, x = np.ogrid[:448, :448]
    wave = np.sin((y + rng.normal(0, 0.3) * x) / rng.uniform(2, 40))
    return np.asarray((1 + rng.uniform(0.1, 0.9) * wave)[..., None] * (130, 70, 35))


def _wood(rng: Generator) -> Array:
    rings = np.sin(np.arange(448)[:, None] / rng.uniform(2, 8) + 4 * _cloud(rng, 4))
    grain = 1 - rng.uniform(0.1, 0.3) * rings**8 + 0.03 * _cloud(rng, 200)
    return np.asarray(grain[..., None] * (190, 120, 60))


def _skyline(rng: Generator) -> Array:
    depth = np.arange(448)[:, None] - 220 - 25 * _cloud(rng, 12)[0]
    land = 50 + 12 * _cloud(rng, 90)
    return np.where(depth < 0, 200 + rng.uniform(0.1, 0.8) * depth, land)


def _trace(rng: Generator) -> Array:
    screen = as_bytes(rng.normal(15, 4, (400, 600)))
    heights = 200 + np.convolve(rng.normal(0, 60, 600), np.ones(12) / 12, "same")
    points = np.column_stack([np.arange(600), heights]).astype(np.int32)
    return cv2.polylines(screen, [points], False, (220,), int(rng.integers(1, 5)))


_DRAWN: dict[str, dict[str, Callable[[Generator], Array]]] = {
    "tuning": {
        "blank": lambda rng: np.full((400, 400, 3), rng.integers(0, 256, 3)),
        "noise": lambda rng: rng.integers(0, 256, (400, 400, 3)),
        "grey noise": lambda rng: rng.normal(rng.uniform(10, 90), rng.uniform(3, 30), (496, 512)),
        "printouts": lambda rng: _writing(rng, int(rng.choice([0, 255])), int(rng.integers(1, 20))),
        "a closed lid": _lid,
        "a glow": lambda rng: (
            200 * np.exp(-(((np.arange(448)[:, None] - 224) / rng.uniform(20, 150)) ** 2))
            + rng.uniform(0, 12) * _cloud(rng, 300)
        ),
        "charts": _chart,
        "screens": _screen,
        "an outer eye": _outer_eye,
        "stripes": _stripes,
        "clouds": lambda rng: (
            (1 + 0.2 * _cloud(rng, 8) + 0.06 * _cloud(rng, 60))[..., None] * (170, 85, 40)
        ),
    },
    "held-out": {
        "thickness maps": lambda rng: cv2.applyColorMap(
            as_bytes(128 + 50 * _cloud(rng, 6) + 5 * _cloud(rng, 50)), cv2.COLORMAP_JET
        ),
        "wood": _wood,
        "a skyline": _skyline,
        "a trace": _trace,
        "a bar code": lambda rng: np.pad(
            np.tile(np.repeat(255 * rng.integers(0, 2, 100), 5), (120, 1)), ((150, 150), (6, 6))
        ),
    },
}


def _tiles(pixels: Array, rng: Generator) -> Array:
    tiles = sized(pixels, 512, pixels.shape[1] / len(pixels)).reshape(8, 64, 8, 64, -1)
    shuffled = rng.permutation(tiles.swapaxes(1, 2).reshape(64, 64, 64, -1))
    return shuffled.reshape(8, 8, 64, 64, -1).swapaxes(1, 2).reshape(512, 512, -1).squeeze()


def _on_a_page(pixels: Array, rng: Generator) -> Array:
    page, small = _writing(rng, 255, 20), np.atleast_3d(sized(pixels, 280))
    page[60 : 60 + len(small), 40:320] = small
    return page


def _random_phases(pixels: Array, rng: Generator) -> Array:
    """The same colours and spectrum, without any shape."""
    turns = np.exp(1j * np.angle(np.fft.rfft2(rng.random(pixels.shape[:2]))))[..., None]
    waves = np.fft.rfft2(np.atleast_3d(pixels), axes=(0, 1)) * turns
    return np.fft.irfft2(waves, axes=(0, 1)).squeeze()


_EITHER: dict[str, Change] = {
    "blurred": lambda pixels, rng: blurred(pixels, rng.uniform(1.2, 3)),
    "dark": lambda pixels, rng: exposed(pixels, rng.uniform(0.03, 0.12)),
    "washed out": lambda pixels, rng: 255 - (255.0 - pixels) * rng.uniform(0.08, 0.2),
    "inverted": lambda pixels, _: ~pixels,
    "overexposed": lambda pixels, rng: (pixels + 20.0) * rng.uniform(4, 6),
    "shuffled tiles": _tiles,
    "small on a page": _on_a_page,
}
_SPOILT: dict[tuple[str, str], dict[str, Change]] = {
    ("tuning", "fundus"): {**_EITHER, "red and blue swapped": lambda rgb, _: rgb[..., ::-1]},
    ("tuning", "oct"): {
        **_EITHER,
        "transposed": lambda scan, _: scan.T,
        "upside down": lambda scan, _: scan[::-1],
        "a side panel": lambda scan, rng: np.hstack(
            [sized(as_grey(as_bytes(_lid(rng))), len(scan)), scan]
        ),
        "two scans stacked": lambda scan, _: np.vstack([scan, scan[:, ::-1]]),
    },
    ("held-out", "fundus"): {
        "random phases": _random_phases,
        "already filtered": lambda rgb, _: graham(rgb, 448),
        "buried in noise": lambda rgb, rng: rgb + rng.normal(0, 60, rgb.shape),
    },
    ("held-out", "oct"): {
        "random phases": _random_phases,
        "a contact sheet": lambda scan, _: np.tile(sized(scan, 200), (3, 3)),
        "half lost to a blink": lambda scan, rng: np.where(
            np.arange(scan.shape[1]) < 0.4 * scan.shape[1], scan, rng.normal(15, 6, scan.shape)
        ),
    },
}
