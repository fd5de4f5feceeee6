"""Why a picture cannot be read as a fundus photograph or a B-scan, judged by its pixels alone.

One sign far from that of any real picture refuses it. So do several that are each only doubtful,
which lets every single limit stay wide of what cameras and scanners differ by.
docs/gradability.md gives the measurements.
"""

from enum import StrEnum

import cv2

from fedretina.core.records import Array
from fedretina.imaging import fundus_signs, oct_signs
from fedretina.imaging.borders import unframed
from fedretina.imaging.decode import read_pixels
from fedretina.imaging.picture import Picture
from fedretina.settings.pipeline import Modality

# Raise this with any change to the signs, limits or reasons: cached verdicts then go unused.
VERSION = 2

_SHORTEST_SIDE = 48
_MOST_DOUBT = 1.5


class Reason(StrEnum):
    TOO_SMALL = "too small"
    BLANK = "blank"
    NOT_A_FUNDUS = "not a colour fundus photograph"
    NOT_A_SCAN = "not a B-scan"
    TOO_DARK = "too dark"
    WASHED_OUT = "washed out"
    BLURRED = "blurred"
    INVERTED = "inverted or not a B-scan"
    UPSIDE_DOWN = "upside down or cut off"


def pixels_to_judge(picture: Picture, modality: Modality) -> Array:
    """As a model gets them, but a photograph at no more than the size that the signs use."""
    if modality == "fundus":
        return read_pixels(picture, fundus_signs.SIDE)
    return read_pixels(picture, brighten=True)


def why_ungradable(pixels: Array, modality: Modality) -> Reason | None:
    """For 8-bit pixels, grey or RGB, before any preprocessing."""
    if min(pixels.shape[:2]) < _SHORTEST_SIDE:
        return Reason.TOO_SMALL
    if cv2.meanStdDev(cv2.resize(pixels, (64, 64)))[1].max() < 1:
        return Reason.BLANK
    if modality == "fundus":
        return _of_photograph(fundus_signs.measure(unframed(pixels)))
    return _of_scan(oct_signs.measure(unframed(pixels)))


def _of_photograph(signs: fundus_signs.Signs) -> Reason | None:
    colour = (signs.red, signs.green, signs.blue)
    foreign = (
        _doubt(signs.blood, 1.5, 1)
        + _doubt(signs.roughness, 0.06, 0.12)
        + _doubt(signs.motley, 0.09, 0.2)
        # Drawn shapes have no grain at all.
        + _doubt(signs.over_grain, 35, 60)
    )
    vague = (
        _doubt(signs.over_bright_lines, 1.25, 0.95)
        + _doubt(signs.over_edges, 0.27, 0.15)
        + _doubt(signs.over_grain, 8, 4)
    )
    # Vessels show in green. A dim photograph passes if they have their usual contrast.
    dim = signs.highlight < 160 and signs.green < 56 and signs.vessels < 2
    return _first(
        (max(colour) < 1.03 * min(colour) or signs.blue > 1.4 * signs.red, Reason.NOT_A_FUNDUS),
        (signs.green < 20 or dim, Reason.TOO_DARK),
        (signs.green > 225 or (min(colour) > 170 and signs.vessels < 2), Reason.WASHED_OUT),
        (signs.roughness > 0.14 or signs.motley > 0.25, Reason.NOT_A_FUNDUS),
        (signs.blood < 1.03 and signs.vessels >= 0.8, Reason.NOT_A_FUNDUS),
        (foreign > 0.6 and foreign + vague > _MOST_DOUBT, Reason.NOT_A_FUNDUS),
        (signs.vessels < 0.8 or signs.over_edges < 0.15 or signs.over_grain < 4, Reason.BLURRED),
        (foreign + vague > _MOST_DOUBT, Reason.BLURRED),
    )


def _of_scan(signs: oct_signs.Signs) -> Reason | None:
    foreign = (
        _doubt(signs.banded, 0.9, 0.6)
        + _doubt(signs.filled, 0.02, 0.15)
        + _doubt(signs.bands, 1.7, 2.3)
        + _doubt(signs.alike, 0.6, 0.1)
        + _doubt(signs.upright, 1.3, 0.9)
        + _doubt(signs.sharpness, 1.5, 2.2)
        + _doubt(signs.thickness, 0.33, 0.55)
        # The thinner the band, the more of it lies between two columns.
        + _doubt(signs.lumpy * min(1, signs.thickness / 0.15), 1.7, 2.5)
    )
    vague = (
        _doubt(signs.humps, 1.1, 1)
        + _doubt(signs.layers, 0.025, 0.008)
        + _doubt(signs.sharpness, 0.16, 0.08)
    )
    # Some scanners show their noise floor as a middle grey.
    faint = signs.contrast < max(22, signs.ground - 85)
    return _first(
        (signs.colour > 0.4 and not faint, Reason.NOT_A_SCAN),
        (signs.pale > 0.5 and (signs.filled > 0.5 or not faint), Reason.INVERTED),
        (signs.banded < 0.6 or signs.filled > 0.15 or signs.bands > 2.3, Reason.NOT_A_SCAN),
        (faint or signs.ground > 135, Reason.TOO_DARK if signs.ground < 40 else Reason.WASHED_OUT),
        (signs.thickness > 0.7, Reason.NOT_A_SCAN),
        (signs.sharpness < 0.08, Reason.BLURRED),
        (signs.upright < 0.65, Reason.UPSIDE_DOWN),
        (foreign + vague > _MOST_DOUBT, Reason.BLURRED if vague > foreign else Reason.NOT_A_SCAN),
    )


def _doubt(sign: float, usual: float, unheard_of: float) -> float:
    return min(max((sign - usual) / (unheard_of - usual), 0), 1)


def _first(*rules: tuple[bool, Reason]) -> Reason | None:
    return next((reason for holds, reason in rules if holds), None)
