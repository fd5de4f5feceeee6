"""A round at the OCT paper's size, on synthetic feature rows."""

import json

from benchmarks import synthetic_rows
from benchmarks.baselines import Baselines, cache_by_hand
from benchmarks.bench import Bench
from benchmarks.commands import run
from benchmarks.library import examples_of, paper_settings
from benchmarks.replay import same_head
from benchmarks.results import Comparison, Result, marginal_round
from fedretina.data.manifest import Entry
from fedretina.learning.examples import Examples

TRAIN = 83_484
ROUNDS = 20
# Until then, workers are still meeting sites whose rows they have not opened.
_WARM_UP = 5
_BASELINE = "Flower with hand-cached features and a torch head"


def measure(bench: Bench) -> Result:
    with bench.empty_cache():
        return _measure(bench)


def _measure(bench: Bench) -> Result:
    settings = paper_settings(rounds=ROUNDS)
    synthetic_rows.fill_cache(TRAIN, settings)
    sites = synthetic_rows.sites_of(TRAIN, settings)

    def examples(entries: list[Entry]) -> Examples:
        return examples_of([(entry.picture, entry.label) for entry in entries], settings)

    train = {name: examples(manifest.of_split("train")) for name, manifest in sites.items()}
    test = examples([entry for manifest in sites.values() for entry in manifest.of_split("test")])
    cached, baselines = cache_by_hand(bench, train), Baselines(bench, settings, list(sites))
    peers = []

    def fedretina() -> float:
        folder = bench.new_folder()
        finished = run(synthetic_rows.command(TRAIN, settings, folder), folder)
        return marginal_round(json.loads(finished.last_line)[_WARM_UP - 1 :])

    def flower() -> float:
        peers.append(baselines.flower_cached(cached))
        return marginal_round(peers[-1].ends[_WARM_UP - 1 :])

    seconds = bench.interleaved({"fedretina": fedretina, _BASELINE: flower})
    return Result(
        method=f"The rows are synthetic. Both sides run the paper's recipe on Ray, a worker per "
        f"core, and the mean of rounds {_WARM_UP + 1} to {ROUNDS} counts. The baseline holds its "
        "rows in memory and messages the five drawn sites; fedretina reads its cache, and also "
        f"validates on {synthetic_rows.VAL} rows, wherever they lie, in every round.",
        comparisons=[
            Comparison(
                work=f"A round on {TRAIN:,} synthetic feature rows",
                baseline=_BASELINE,
                theirs=seconds[_BASELINE],
                ours=seconds["fedretina"],
                target=3,
            )
        ],
        figures=[same_head(_BASELINE, peers[0], list(train.values()), test, settings)],
    )
