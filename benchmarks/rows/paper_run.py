"""The OCT paper's run on the sample, as a whole command with an empty cache."""

import numpy as np

from benchmarks.baselines import Baselines, PeerRun, cache_by_hand, timm_loop
from benchmarks.bench import Bench
from benchmarks.commands import FEDRETINA, run
from benchmarks.library import Labelled, examples_of, metrics_of, paper_settings, read_split
from benchmarks.replay import same_head
from benchmarks.results import Comparison, Figure, Result, extrapolate, marginal_round
from benchmarks.table import duration
from fedretina.core.rows import Rows
from fedretina.learning.examples import Examples

PEER_ROUNDS = 3
_FLOWER, _FLARE = "Flower PyTorch app", "NVIDIA FLARE simulator"


def measure(bench: Bench) -> Result:
    settings = paper_settings(precision="float32")
    rounds = settings.rounds
    assert rounds is not None
    out = bench.new_folder() / "run"
    split = out / "split.csv"
    ours: list[float] = []

    def fedretina() -> None:
        command = [*FEDRETINA, "simulate", bench.data / "kermany", "--preset", "oct-paper"]
        command += ["--partition", "shards:2", "--out", out, "--overwrite"]
        with bench.empty_cache():
            ours.append(run(command, bench.new_folder()).seconds)

    def baselines() -> Baselines:
        sites = list(read_split(split, settings.classes)[0])
        return Baselines(bench, settings.replace(rounds=PEER_ROUNDS), sites)

    outcomes = bench.interleaved(
        {
            "fedretina": fedretina,
            _FLOWER: lambda: baselines().flower(split),
            _FLARE: lambda: baselines().flare(split),
        }
    )
    train, test = read_split(split, settings.classes)
    sites = [examples_of(images, settings) for images in train.values()]
    tested = examples_of(test, settings)
    comparisons, figures = [], []
    for name in (_FLOWER, _FLARE):
        runs = [peer for peer in outcomes[name] if peer]
        comparisons.append(
            Comparison(
                work="The OCT paper's run on the sample, cold cache, whole command",
                baseline=name,
                theirs=[extrapolate(peer.seconds, peer.ends, rounds) for peer in runs],
                ours=ours,
                target=50,
                extrapolated=True,
            )
        )
        figures += [
            Figure(
                what=f"{name}: {PEER_ROUNDS} rounds as measured; each further round",
                value=f"{duration([peer.seconds for peer in runs])}; "
                + duration([marginal_round(peer.ends) for peer in runs]),
            ),
            same_head(name, runs[0], sites, tested, settings),
        ]
    whole = _all_rounds(bench, train)
    metrics = metrics_of(out)
    figures += [
        same_head("Flower on timm's cached features", whole, sites, tested, settings),
        Figure(
            what="Test accuracy of the timed command, which draws other sites and keeps the round "
            "with the lowest validation loss",
            value=f"{metrics['test']['accuracy']:.1%}, at round {metrics['chosen']['round']}",
        ),
    ]
    return Result(
        method=f"`fedretina simulate KERMANY --preset oct-paper --partition shards:2` runs all "
        f"{rounds} rounds on {sum(map(len, sites))} training images. Each baseline takes "
        f"its split.csv and runs {PEER_ROUNDS} rounds in float32; the rest are added at the mean "
        "time of its rounds after the first. fedretina does more: it hashes every file, validates "
        "at every site in every round, tests and writes a run folder, while the baselines only "
        "train. The heads are compared on fedretina's float32 features.",
        comparisons=comparisons,
        figures=figures,
    )


def _all_rounds(bench: Bench, train: dict[str, Labelled]) -> PeerRun:
    """With its features cached, the torch baseline can be run to the end."""
    paths = [picture.path for images in train.values() for picture, _ in images]
    features = timm_loop(bench, paths)[1]
    position = {path: number for number, path in enumerate(paths)}

    def examples(images: Labelled) -> Examples:
        rows = Rows(features, np.array([position[picture.path] for picture, _ in images]))
        return Examples(rows, np.array([label for _, label in images], np.int64))

    cached = cache_by_hand(bench, {site: examples(images) for site, images in train.items()})
    return Baselines(bench, paper_settings(), list(train)).flower_cached(cached)
