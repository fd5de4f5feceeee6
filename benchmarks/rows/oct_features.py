"""OCT files to features, beside a timm loop and beside the machine's matrix-multiply peak."""

import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import timm
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.baselines import timm_loop
from benchmarks.bench import Bench
from benchmarks.library import feature_cache, paper_settings
from benchmarks.results import Comparison, Figure, Result
from benchmarks.table import number, spread
from fedretina.core.machine import fastest_precision
from fedretina.core.records import Array
from fedretina.data.dataset import read_unlabelled
from fedretina.features.cache import samples_of
from fedretina.settings.reading import Decoding

_BASELINE = "timm in float32, with a DataLoader"
_SMALLEST_COSINE = 0.99999


def measure(bench: Bench) -> Result:
    # Files with the same content would be one image to fedretina and two to the loop.
    found = read_unlabelled([bench.data / "kermany" / "train"], Decoding()).pictures
    pictures = list({picture.digest: picture for picture in found}.values())
    default = fastest_precision("cpu")
    precisions: list[str] = list(dict.fromkeys([default, "float32"]))

    def fedretina(precision: str) -> tuple[float, Array]:
        with bench.empty_cache():
            cache, samples = (
                feature_cache(paper_settings(precision=precision)),
                samples_of(pictures),
            )
            start = time.perf_counter()
            cache.fill(samples, "cpu")
            return time.perf_counter() - start, cache.rows(samples, "final").take(slice(None))

    sides = {precision: partial(fedretina, precision) for precision in precisions}
    loop = partial(timm_loop, bench, [picture.path for picture in pictures])
    outcomes = bench.interleaved({**sides, _BASELINE: loop})
    seconds = {name: [each for each, _ in runs] for name, runs in outcomes.items()}
    flops, peaks = _flops_per_image(), {each: _peak_flops(each) for each in precisions}

    def share(side: str, name: str, precision: str) -> Figure:
        rates, peak = [len(pictures) / each for each in seconds[name]], peaks[precision]
        return Figure(
            what=f"{side}: images a second, and share of the {precision} matrix-multiply peak",
            value=f"{spread(rates, '')}; {spread([100 * r * flops / peak for r in rates], '%')} of "
            f"{number(peak / 1e9)} GFLOP/s",
        )

    theirs = outcomes[_BASELINE][0][1]
    cosines = {each: _smallest_cosine(outcomes[each][0][1], theirs) for each in precisions}
    return Result(
        method=f"The paper's transform and ResNet18, on every core. Both sides' times take in "
        "loading the model and writing the features, and leave out imports. fedretina does more: "
        "it checks each file's hash and pools five blocks. The peak is the best of many products "
        f"of 2048 × 2048 matrices, by torch or NumPy; an image counts as timm's "
        f"{flops / 1e9:.2f} GFLOP. In float32 fedretina multiplies less, and can pass 100%.",
        comparisons=[
            Comparison(
                work=f"{len(pictures)} OCT files to features ({default})",
                baseline=_BASELINE,
                theirs=seconds[_BASELINE],
                ours=seconds[default],
                target=2.5 if default == "bfloat16" else 1.5,
            )
        ],
        figures=[
            *(share(f"fedretina in {each}", each, each) for each in precisions),
            share("The timm loop", _BASELINE, "float32"),
            Figure(
                what="Smallest cosine between an image's features and timm's",
                value=", ".join(f"{cosine:.6f} in {each}" for each, cosine in cosines.items()),
                target=f"at least {_SMALLEST_COSINE} in float32",
                met=cosines["float32"] >= _SMALLEST_COSINE,
            ),
        ],
    )


def _smallest_cosine(ours: Array, theirs: Array) -> float:
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return float(np.min(np.vecdot(ours, theirs) / lengths))


def _flops_per_image() -> int:
    model = timm.create_model("resnet18", num_classes=0).eval()
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, 224, 224))
    return int(counter.get_total_flops())


def _peak_flops(precision: str, side: int = 2048, tries: int = 15) -> float:
    matrix = torch.randn(side, side).to(getattr(torch, precision))
    product = torch.empty_like(matrix)
    products: list[Callable[[], object]] = [lambda: torch.mm(matrix, matrix, out=product)]
    if precision == "float32":
        # On some CPUs torch's library is far slower than NumPy's, and would understate the peak.
        products.append(lambda: np.matmul(matrix.numpy(), matrix.numpy(), out=product.numpy()))
    return 2 * side**3 / min(min(timeit.repeat(each, number=1, repeat=tries)) for each in products)
