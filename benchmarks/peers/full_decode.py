"""A fundus file to network input the usual way: a data set per variant, each decoding in full.

The steps after decoding are fedretina's own, so that both sides do the same work there. This
baseline therefore runs in fedretina's environment.
"""

import cv2

from fedretina.core.records import Array
from fedretina.core.seeding import generator
from fedretina.imaging.fundus import frame_fundus
from fedretina.imaging.graham import graham
from fedretina.imaging.picture import Picture
from fedretina.imaging.shifts.registry import shifted
from fedretina.settings.pipeline import SIDE, View


def network_input(picture: Picture, view: View) -> Array:
    pixels = cv2.imread(picture.path, cv2.IMREAD_COLOR_RGB)
    assert pixels is not None
    rng = generator("shift", view.shift, picture.digest)
    return graham(shifted(frame_fundus(pixels, SIDE), view.shift, view.severity, rng), SIDE)
