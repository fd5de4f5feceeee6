"""What masks cost and what they change: whole deployed runs, and one site among many."""

import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from sklearn.metrics import roc_auc_score

from benchmarks.bench import Bench
from benchmarks.deployment import deployed, site_folders
from benchmarks.results import Figure, Result
from fedretina.core.records import Array
from fedretina.data.manifest import Entry, labels_of
from fedretina.learning.model import logits_of, probabilities_of
from fedretina.privacy.dense import to_vector
from fedretina.privacy.masks import mask
from fedretina.protocol.agreement import Agreement, KeyOffer, Terms
from fedretina.protocol.keys import new_key, public_text, signature_of
from fedretina.protocol.request import Dimensions
from fedretina.protocol.requests.describe import Describe
from fedretina.results.documents import read_metrics
from fedretina.results.model_file import open_model
from fedretina.settings.run import compose
from fedretina_simulation.sites import federated_sites

SLOWDOWN, PROBABILITY, AUC = 1.25, 1e-6, 0.0005
LEVELS = ("open", "masked", "pinned")


def measure(bench: Bench) -> Result:
    settings = compose({"data": bench.data / "kermany", "clients": 3, "partition": "shards:2"})
    sites, home = federated_sites(settings), bench.new_folder()
    folders = site_folders(bench.new_folder(), sites, settings.classes)
    tested = [entry for manifest in sites.values() for entry in manifest.of_split("test")]
    figures = []
    with deployed(home, folders) as fedretina:
        fedretina("federation", "roster")
        for strategy in ("exact", "fedprox"):
            train = partial(_train, fedretina, home, folders, strategy)
            train("open")  # The first run also pays for each site's imports.
            seconds = bench.interleaved({level: partial(train, level) for level in LEVELS})
            figures += [_slowdown(strategy, level, seconds) for level in LEVELS[1:]]
            figures += _differences(strategy, home, tested)
    return Result(
        method="Three sites hold two shards each of the OCT sample, and share one machine with the "
        "coordinator, over TLS. Their caches are filled. The time is that of the whole `federation "
        "run train` command with default settings. A site's time among many is that of checking "
        "every key and masking ResNet-18's second moments, the largest sum of a head.",
        figures=[*figures, _linearity(bench)],
    )


def _train(
    fedretina: Callable[..., None], home: Path, folders: Sequence[Path], strategy: str, level: str
) -> float:
    for data in folders:
        (home / data.name / "roster.toml").unlink(missing_ok=True)
        if level == "pinned":
            shutil.copy(home / "federation/roster.toml", home / data.name)
    options = ["--strategy", strategy, *["--no-secure-sums"] * (level == "open"), "--overwrite"]
    start = time.perf_counter()
    fedretina("federation", "run", "train", *options, "--out", f"{strategy}-{level}")
    seconds = time.perf_counter() - start
    if (ran := read_metrics(home / f"{strategy}-{level}")["privacy"]["level"]) != level:
        raise RuntimeError(f"The run was {ran}, not {level}.")
    return seconds


def _slowdown(strategy: str, level: str, seconds: dict[str, list[float]]) -> Figure:
    plain, hidden = median(seconds["open"]), median(seconds[level])
    ratios = np.divide(seconds[level], seconds["open"])
    has_target = level == "masked"
    return Figure(
        what=f"A {level} run of {strategy} against the open one",
        value=f"{hidden:.1f} s against {plain:.1f} s: {hidden / plain:.2f}× "
        f"({ratios.min():.2f}–{ratios.max():.2f})",
        target=f"at most {SLOWDOWN}×" if has_target else "",
        met=hidden / plain <= SLOWDOWN if has_target else None,
    )


def _differences(strategy: str, home: Path, tested: Sequence[Entry]) -> list[Figure]:
    def probabilities(level: str) -> Array:
        model = open_model(home / f"{strategy}-{level}")
        return probabilities_of(logits_of(model, [entry.picture for entry in tested], "auto"))

    masked, reported = probabilities("masked"), read_metrics(home / f"{strategy}-masked")["test"]
    if reported["n"] != len(tested):
        raise RuntimeError(f"The sites tested {reported['n']} images, not {len(tested)}.")
    largest = np.abs(masked - probabilities("open")).max()
    gap = abs(reported["auc"] - roc_auc_score(labels_of(tested), masked, multi_class="ovr"))
    return [
        Figure(
            what=f"The largest difference of a probability, masked against open, {strategy}",
            value=f"{largest:.0e}, on {len(tested)} images",
            target=f"at most {PROBABILITY}",
            met=bool(largest <= PROBABILITY),
        ),
        Figure(
            what=f"The masked run's AUC against scikit-learn's, {strategy}",
            value=f"{gap:.0e}",
            target=f"at most {AUC}",
            met=bool(gap <= AUC),
        ),
    ]


def _linearity(bench: Bench) -> Figure:
    seconds = bench.interleaved({str(n): partial(_one_sites_seconds, n) for n in (10, 100)})
    few, many = median(seconds["10"]), median(seconds["100"])
    return Figure(
        what="One site's time to mask a sum, among 100 sites against 10",
        value=f"{many:.2f} s against {few:.2f} s: {many / few:.1f}×",
        target="at most 11×, for 99 other sites against 9",
        met=many / few <= 11,
    )


def _one_sites_seconds(sites: int) -> float:
    cards = {f"site {number}": new_key() for number in range(sites)}
    keys = {name: X25519PrivateKey.generate() for name in cards}
    public = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
    roster = {name: public_text(key) for name, key in cards.items()}
    terms = Terms(federation="", run="", attempt="", recipe="", roster=roster)
    offers = {
        name: KeyOffer(
            public_key=key.hex(),
            signature=signature_of(cards[name], terms.offering(key.hex())),
            pinned=False,
        )
        for name, key in public.items()
    }
    agreement = Agreement(terms=terms, offers=offers)
    zero = Describe(class_weights=np.ones(4)).zero(Dimensions(4, 1664))
    start = time.perf_counter()
    agreement.check_offers()
    vector = to_vector(zero, zero, Describe.grid, sites)
    mask(vector, "site 0", keys["site 0"], public, agreement.asking(0, ""))
    return time.perf_counter() - start
