"""A round over gRPC on loopback, with a SuperLink and three SuperNodes."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import mean

from benchmarks.baselines import Baselines, PeerRun
from benchmarks.bench import Bench
from benchmarks.commands import FEDRETINA, free_ports, run, running, wait_for_text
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
        "saves a checkpoint and writes audit logs, over TLS with site authentication, and the "
        "baseline does none of that.",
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
    for name, manifest in sites.items():
        for entry in manifest.entries:
            part = "test" if entry.split == "test" else "train"
            folder = root / name / part / settings.classes[entry.label]
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(entry.picture.path, folder)
    return [root / name for name in sites]


def _fedretina(bench: Bench, folders: Sequence[Path], sizes: dict[str, int]) -> tuple[float, float]:
    """The seconds of a round, and the peak memory of a site's executor."""
    home = bench.new_folder()

    def fedretina(*arguments: object) -> None:
        run([*FEDRETINA, *arguments], home, cwd=home)

    fedretina("federation", "init", "--host", "127.0.0.1", "--port", *free_ports(1))
    for data in folders:
        # By default a site leaves out its rare classes, and would train on less than the baseline.
        policy = ["--name", data.name, "--data", data, "--min-patients", 0]
        fedretina("site", "init", "federation/kit.toml", "--folder", data.name, *policy)
        fedretina("federation", "add-site", f"{data.name}/card.toml")
    with ExitStack() as stack:

        def serve(name: str, *arguments: object) -> Path:
            log = home / f"{name}.log"
            stack.enter_context(running([*FEDRETINA, *arguments], log, cwd=home))
            return log

        wait_for_text(serve("coordinator", "federation", "up"), "is up")
        for log in [serve(data.name, "site", "up", "--folder", data.name) for data in folders]:
            wait_for_text(log, "Connected")
        recipe = ["--preset", "oct-paper", "--fraction", 1, "--rounds", ROUNDS]
        fedretina("federation", "run", "train", *recipe, "--out", "run")
        executor = peak_resident("fedretina_client.flower.executor")
    if (trained := training_images(home / "run")) != sizes:
        raise RuntimeError(f"fedretina's sites trained on {trained}, the baseline's on {sizes}.")
    return mean(round_seconds(home / "run")[1:]), executor
