"""Full-size fundus files to network input, clean and under three shifts."""

import time
from collections.abc import Callable

import cv2
import numpy as np

from benchmarks.bench import Bench
from benchmarks.peers.full_decode import network_input
from benchmarks.results import Comparison, Figure, Result
from fedretina.core.records import Array
from fedretina.data.dataset import read_unlabelled
from fedretina.imaging.picture import Picture
from fedretina.imaging.preprocess import network_inputs
from fedretina.imaging.shifts.registry import DEFAULT_SEVERITY
from fedretina.settings.pipeline import CLEAN, View
from fedretina.settings.reading import Decoding
from fedretina.settings.run import compose

_VIEWS = [CLEAN, *(View(shift, DEFAULT_SEVERITY) for shift in ("light", "blur", "artifact"))]
_BASELINE = "Full decode once per variant"


def measure(bench: Bench) -> Result:
    pictures = read_unlabelled([bench.data / "idrid-full-size"], Decoding()).pictures
    pipeline = compose({"task": "dr", "preprocess": "graham"}).pipeline(fixed_size=False)

    def timed(inputs_of: Callable[[Picture], list[Array]]) -> tuple[float, Array]:
        start = time.perf_counter()
        inputs = [inputs_of(picture) for picture in pictures]
        return (time.perf_counter() - start) / len(pictures), np.array(inputs, np.int16)

    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    outcomes = bench.interleaved(
        {
            "fedretina": lambda: timed(lambda p: network_inputs(p, pipeline, _VIEWS)),
            _BASELINE: lambda: timed(lambda p: [network_input(p, view) for view in _VIEWS]),
        }
    )
    cv2.setNumThreads(threads)
    difference = np.abs(outcomes["fedretina"][0][1] - outcomes[_BASELINE][0][1])
    return Result(
        method=f"The mean over {len(pictures)} IDRiD photographs, on one thread. The baseline "
        "decodes with OpenCV, then frames, shifts and preprocesses with fedretina's functions and "
        "the same random draws. fedretina also checks each file's hash.",
        comparisons=[
            Comparison(
                work="A full-size fundus file to network input, clean and three shifts",
                baseline=_BASELINE,
                theirs=[seconds for seconds, _ in outcomes[_BASELINE]],
                ours=[seconds for seconds, _ in outcomes["fedretina"]],
                target=8,
            )
        ],
        figures=[
            Figure(
                what="The two sides' fundus inputs, after Graham's fourfold gain: difference",
                value=f"mean {difference.mean():.2f} of 255 levels, 99th percentile "
                f"{np.percentile(difference, 99):.0f}",
            )
        ],
    )
