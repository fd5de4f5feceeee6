import json

import numpy as np
import pytest

from fedretina.results.documents import read_rounds
from fedretina.settings.run import compose
from fedretina_simulation.local_runs import simulate
from flower import flower_federation
from local import metrics, weights


def test_a_deployment_gives_the_model_of_the_simulation(checkout, oct_sites, tmp_path, cli):
    options = {"strategy": "fedprox", "rounds": 2, "fraction": 0.67, "batch_size": 16, "seed": 3}
    # Stock SuperNodes start a process for each message, so two exchanges are spared.
    options |= {"standardize": False, "calibrate": False}
    simulated, deployed = tmp_path / "simulated", tmp_path / "deployed"
    simulate(compose({"data": oct_sites, **options}), simulated)

    nodes = [f"site='{folder.name}' data='{folder}'" for folder in oct_sites]
    run_config = " ".join(f"{k.replace('_', '-')}={json.dumps(v)}" for k, v in options.items())
    with flower_federation(tmp_path, nodes) as run:
        log = run(checkout, f"out='{deployed}' clients=3 {run_config}")
    assert deployed.is_dir(), log

    expected, got = weights(simulated), weights(deployed)
    assert expected.keys() == got.keys()
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], rtol=0, atol=1e-6)
    assert [r["sites"] for r in read_rounds(deployed)] == [
        r["sites"] for r in read_rounds(simulated)
    ]
    result = metrics(deployed)
    assert result["test"]["confusion"] == metrics(simulated)["test"]["confusion"]
    assert result["sites"]["west"]["images"]["train"]["DME"] == 0
    assert not list(deployed.glob("*.csv"))
    report = (deployed / "report.html").read_text(encoding="utf-8")
    assert "Was joining worth it?" in report
    assert not any(word in report for word in (".jpeg", "image/png", str(oct_sites[0].parent)))

    # The split stayed with the sites, and still keeps fitted images out of an evaluation there.
    assert cli("evaluate", deployed, *oct_sites, "--out", tmp_path / "again")[0] == 0
    assert metrics(tmp_path / "again")["test"]["confusion"] == result["test"]["confusion"]


@pytest.mark.slow
def test_a_failing_site_is_named_and_its_files_are_not(checkout, resnet18, tmp_path, shared_cache):
    with flower_federation(tmp_path, [f"site='south' data='{tmp_path}/patient-4021'"]) as run:
        log = run(checkout, f"out='{tmp_path}/run' clients=1")
    assert "Site 'south' failed with error bad-data" in log
    assert "patient-4021" not in log + (tmp_path / "superlink.log").read_text()
    assert "patient-4021 does not exist" in (shared_cache / "sites/south/site.log").read_text()
    assert not (tmp_path / "run").exists()
