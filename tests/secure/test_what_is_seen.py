"""A coordinator that keeps all that it is sent, and what it can make of that."""

import numpy as np
import pytest
from PIL import Image
from scipy.stats import chisquare
from sklearn.metrics import roc_auc_score

from consortium import Consortium
from fedretina.core.records import shape_of
from fedretina.learning.moments import Moments
from fedretina.privacy.ring import PRECISE
from fedretina.protocol.requests.masked import MaskedSum
from fedretina_client.deployment.gate import site_config
from fedretina_client.site_run import RunAtSite
from local import metrics

OPTIONS = {"rounds": 2, "val_fraction": 0.25, "test_fraction": 0.25}
SIZES = {"small": 10, "middle": 120, "large": 1000}
IN_THE_CLEAR = {"Census", "KeyOffer"}


@pytest.fixture(scope="module")
def sites(tmp_path_factory, tiny):
    """Random textures, each of a patient of its own."""
    root, rng = tmp_path_factory.mktemp("sizes"), np.random.default_rng(0)
    for first, (name, count) in enumerate(SIZES.items(), start=1):
        for number in range(count):
            label = ("CNV", "DME", "DRUSEN", "NORMAL")[number % 4]
            path = root / "images" / name / label / f"{label}-{10_000 * first + number}-1.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(12, 12), dtype=np.uint8)).resize((64, 64)).save(
                path
            )
    sites = Consortium(root, {name: root / "images" / name for name in SIZES}, model=tiny)
    sites.runs = {}
    for level, options in {
        "open": {"secure_sums": False},
        "masked": {},
        "masked steps": {"strategy": "scaffold", "local_epochs": 1},
    }.items():
        sites.exchanges = []
        sites.runs[level] = sites.train(level, **OPTIONS | options), sites.exchanges
    return sites


def masked_exchanges(sites):
    exchanges = [*sites.runs["masked"][1], *sites.runs["masked steps"][1]]
    return [each for each in exchanges if each.replies["small"].holds not in IN_THE_CLEAR]


def test_every_sum_is_noise_of_one_length_for_10_images_and_for_1000(sites):
    counted = metrics(sites.runs["masked"][0])["sites"]
    assert {
        n: sum(sum(s.values()) for s in c["images"].values()) for n, c in counted.items()
    } == SIZES
    exchanges = masked_exchanges(sites)
    assert {each.kind for each in exchanges} == {"Describe", "Probe", "Step", "Validate", "Finish"}
    for exchange in exchanges:
        replies = [envelope.open(MaskedSum) for envelope in exchange.replies.values()]
        assert len({len(reply.payload) for reply in replies}) == 1
        for reply in replies:
            # The keys are random, so these bounds fail by chance once in millions of runs.
            assert chisquare(np.bincount(reply.payload, minlength=256)).pvalue > 1e-9
            bits = np.unpackbits(reply.payload[: len(reply.payload) // 16 * 16]).reshape(-1, 128)
            assert np.abs(bits.mean(axis=0) - 0.5).max() < 3.6 / len(bits) ** 0.5
            assert (reply.figures is None) == (exchange.kind != "Finish")
        if exchange.kind != "Finish":
            sizes = {len(e.payload) for e in exchange.replies.values()}
            assert len(sizes) == 1


def test_open_replies_are_no_noise_and_give_a_sites_size_away(sites):
    replies = sites.runs["open"][1][-1].replies
    assert len(replies["small"].payload) < len(replies["large"].payload) / 5
    counts = np.bincount(np.frombuffer(replies["large"].payload, np.uint8), minlength=256)
    assert chisquare(counts).pvalue < 1e-9


def test_the_figures_that_a_site_shares_hold_no_histogram(sites):
    figures = sites.runs["masked"][1][-1].replies["large"].open(MaskedSum).figures

    def numbers(value):
        items = value.values() if isinstance(value, dict) else value
        return sum(map(numbers, items)) if isinstance(value, dict | list) else 1

    def longest_list(value):
        if not isinstance(value, dict | list):
            return 0
        own, items = (0, value.values()) if isinstance(value, dict) else (len(value), value)
        return max([own, *map(longest_list, items)])

    # Those of its images, of its own head, of referral and of its patients.
    assert numbers(figures) < 300
    assert longest_list(figures) == len(figures["confusion"])


def membership(products, members, strangers):
    """With fewer images than features, a member lies in the span of the second moments."""
    width = members.shape[1]
    matrix = np.zeros((width, width))
    matrix[np.triu_indices(width)] = products
    values, vectors = np.linalg.eigh(matrix + np.triu(matrix, 1).T)
    span = vectors[:, np.argsort(-np.abs(values))[: len(members)]]
    rows = np.concatenate([members, strangers])
    inside = np.linalg.norm(rows @ span, axis=1) / np.linalg.norm(rows, axis=1)
    return roc_auc_score(np.arange(len(rows)) < len(members), inside)


def test_a_membership_test_that_succeeds_on_an_open_reply_is_at_chance_on_a_masked_one(sites):
    def rows(name):
        folder, run_id = sites.sites[name], metrics(sites.runs["masked"][0])["run_id"]
        run = RunAtSite(site_config(folder, folder.policy()), run_id)
        return run.examples("train").rows.take(slice(None)).astype(np.float64)

    members, strangers = rows("middle"), rows("large")
    plain, masked = (
        next(e for e in sites.runs[level][1] if e.kind == "Describe").replies["middle"]
        for level in ("open", "masked")
    )
    moments = plain.open(Moments)
    assert membership(moments.scatter.products, members, strangers) > 0.99

    # The products are the last of this request's numbers, before the closing constant.
    payload, count = masked.open(MaskedSum).payload, shape_of(moments.scatter.products)[0]
    as_sent = PRECISE.decode(PRECISE.elements(payload[:-20]))[-count - 1 : -1]
    assert membership(as_sent, members, strangers) == pytest.approx(0.5, abs=0.2)


def test_masked_replicates_are_not_those_that_the_seed_gives(sites):
    plain, masked = (
        metrics(sites.runs[level][0])["sites"]["large"] for level in ("open", "masked")
    )
    assert masked["confusion"] == plain["confusion"]
    assert masked["intervals"]["accuracy"] != plain["intervals"]["accuracy"]
