"""A deployed site's record of a run outlives the cache."""

import shutil

from PIL import Image

from fedretina.core.progress import silent
from fedretina.results.folder import resumable
from fedretina.results.model_file import open_model
from fedretina.settings.run import compose
from fedretina_client.deployment.gate import Gate, site_config
from fedretina_server.coordinator import coordinate
from local import metrics


class OneSite:
    def __init__(self, site):
        self.gate = Gate(site, print)

    def wait_for(self, count, quorum, timeout):
        pass

    def introduce(self, category, request, timeout):
        return self.exchange(category, {"west": request}, timeout)

    def exchange(self, category, requests, timeout):
        return {"west": self.gate.reply(requests["west"])}


def test_a_site_knows_what_its_model_saw_when_the_cache_is_gone(
    cli, make_site, oct_sites, empty_cache, tmp_path
):
    site, run, copy = make_site(), tmp_path / "run", tmp_path / "saved-again"
    with resumable(run) as workspace:
        coordinate(compose({"clients": 1, "strategy": "exact"}), OneSite(site), workspace, silent)
    shutil.rmtree(empty_cache)
    for path in oct_sites[2].glob("*/*.jpeg"):
        (copy / path.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(path).save(copy / path.parent.name / f"{path.stem}.png")

    card, held_out = open_model(run).card, metrics(run)["test"]["n"]
    for number, model in enumerate((site.results / card.run_id, run)):
        assert cli("evaluate", model, oct_sites[2], "--out", tmp_path / str(number))[0] == 0
        assert metrics(tmp_path / str(number))["test"]["n"] == held_out
    beside = make_site(name="beside", role="robustness", data=copy)
    assert len(site_config(beside, beside.policy()).unseen(card).entries) == held_out
