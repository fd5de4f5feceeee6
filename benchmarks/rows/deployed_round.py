"""A round over gRPC on loopback, with a SuperLink and three SuperNodes."""

from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from benchmarks.baselines import Baselines, PeerRun
from benchmarks.bench import Bench
from benchmarks.deployment import deployed, site_folders
from benchmarks.library import (
    examples_of,
    paper_settings,
    read_split,
    round_seconds,
    training_images,
)
from benchmarks.memory import CLIENT_MB, peak_resident
from benchmarks.replay import same_head
from benchmarks.results import Comparison, Figure, Result, marginal_round
from fedretina.results.tables import SPLIT, write_split
from fedretina_simulation.sites import federated_sites, folder_sites

SITES, ROUNDS, PEER_ROUNDS = 3, 6, 2
_BASELINE = "The same Flower PyTorch app, deployed"


def measure(bench: Bench) -> Result:
    folders = _site_folders(bench)
    settings = paper_settings(
        data=folders, partition="iid", fraction=1, rounds=PEER_ROUNDS, precision="float32"
    )
    # A deployed site keeps its split to itself, but the same folder and seed give the same one.
    split = bench.new_folder() / SPLIT
    write_split(split.parent, folder_sites(settings), settings.classes)
    train, test = read_split(split, settings.classes)
    peers: list[PeerRun] = []

    def flower() -> float:
        peers.append(Baselines(bench, settings, list(train)).flower_deployed(split))
        return marginal_round(peers[-1].ends)

    sizes = {name: len(images) for name, images in train.items()}
    executors: list[float] = []

    def fedretina() -> float:
        seconds, executor = _fedretina(bench, folders, sizes)
        executors.append(executor)
        return seconds

    seconds = bench.interleaved({"fedretina": fedretina, _BASELINE: flower})
    sites = [examples_of(images, settings) for images in train.values()]
    return Result(
        method=f"{SITES} of the ten sites of an IID partition of the sample, with "
        f"{sum(sizes.values())} training images in all, train in every round with the paper's "
        "recipe. Coordinator and sites share the machine. The first round does not count: "
        f"fedretina runs {ROUNDS} and the baseline {PEER_ROUNDS}, with Flower's default polling. "
        "fedretina has filled its cache before the first round. In each round it also validates, "
        "saves a checkpoint and writes audit logs, over TLS with site "
        "authentication, and the baseline does none of that.",
        comparisons=[
            Comparison(
                work=f"A deployed round, {SITES} sites",
                baseline=_BASELINE,
                theirs=seconds[_BASELINE],
                ours=seconds["fedretina"],
                target=2.5,
            )
        ],
        figures=[
            same_head(_BASELINE, peers[0], sites, examples_of(test, settings), settings),
            Figure(
                what="Peak memory of the process that trains a deployed site's head",
                value=f"{max(executors):.0f} MB resident",
                target=f"under {CLIENT_MB} MB",
                met=max(executors) < CLIENT_MB,
            ),
        ],
    )


def _site_folders(bench: Bench) -> list[Path]:
    settings, root = (
        paper_settings(data=bench.data / "kermany", partition="iid"),
        bench.new_folder(),
    )
    sites = dict(list(federated_sites(settings).items())[:SITES])
    return site_folders(root, sites, settings.classes)


def _fedretina(bench: Bench, folders: Sequence[Path], sizes: dict[str, int]) -> tuple[float, float]:
    """The seconds of a round, and the peak memory of a site's executor."""
    home = bench.new_folder()
    with deployed(home, folders) as fedretina:
        recipe = ["--preset", "oct-paper", "--fraction", 1, "--rounds", ROUNDS, "--no-secure-sums"]
        fedretina("federation", "run", "train", *recipe, "--out", "run")
        executor = peak_resident("fedretina_client.flower.executor")
    if (trained := training_images(home / "run")) != sizes:
        raise RuntimeError(f"fedretina's sites trained on {trained}, the baseline's on {sizes}.")
    return mean(round_seconds(home / "run")[1:]), executor
