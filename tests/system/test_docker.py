"""No Docker engine is needed: the files are validated, and the demos run as plain processes."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from deployed import Processes, environment
from fedretina.core.processes import free_port
from flower import BIN, wait_until
from local import metrics

DOCKER = Path(__file__).parents[2] / "docker"


def compose_config(*files):
    if not (compose := shutil.which("docker-compose")):
        pytest.skip("needs docker-compose on PATH; conda-forge has it")
    command = [compose, *(f"--file={DOCKER / file}" for file in files), "config", "--format=json"]
    return json.loads(subprocess.check_output(command, env=os.environ | {"FEDRETINA_DATA": "/srv"}))


@pytest.mark.parametrize("file", ["demo/oct.yaml", "demo/fundus.yaml", "coordinator/compose.yaml"])
def test_only_a_real_coordinator_publishes_a_port_and_only_the_sites_one(file):
    services = compose_config(file)["services"].values()
    ports = [port["target"] for service in services for port in service.get("ports", [])]
    assert ports == [9092] * file.startswith("coordinator")
    [build] = [service["build"] for service in services if "build" in service]
    assert Path(build["context"], build["dockerfile"]) == DOCKER / "Dockerfile"


@pytest.mark.parametrize("more", [[], ["site/gpu.yaml"]])
def test_a_site_cannot_write_to_its_images_and_opens_no_port(more):
    site = compose_config("site/compose.yaml", *more)["services"]["site"]
    assert [v.get("read_only") for v in site["volumes"] if v["source"] == "/srv"] == [True]
    assert "ports" not in site


@pytest.mark.slow
@pytest.mark.parametrize(("demo", "run"), [("oct", "oct"), ("fundus", "robustness")])
def test_a_demos_services_run_as_processes(resnet18, tmp_path, demo, run):
    sites = ["east", "north", "west"]
    text = (DOCKER / "demo" / f"{demo}.yaml").read_text().replace("$$", "$")
    # What the image and compose's network would provide.
    text = text.replace("--host coordinator", f"--host localhost --port {free_port()}")
    services = yaml.safe_load(text.replace("/opt/demo", str(DOCKER / "demo")))["services"]
    env = environment() | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}

    def healthy(name):
        check = services[name]["healthcheck"]["test"][1:]
        return not subprocess.run(check, cwd=tmp_path, env=env, capture_output=True).returncode

    with Processes(tmp_path) as processes:
        for name, service in services.items():
            for needed, wish in service.get("depends_on", {}).items():
                if wish["condition"] == "service_healthy":
                    wait_until(lambda needed=needed: healthy(needed))
                else:
                    assert processes.running[needed].wait() == 0, processes.log(needed)
            command = service["command"]
            processes.start(
                name, shlex.split(command) if isinstance(command, str) else command, env=env
            )
        assert processes.running["run"].wait() == 0, processes.log("run")
        assert all(map(healthy, sites))
    assert not any(map(healthy, ["coordinator", *sites]))

    result = metrics(tmp_path / "runs" / run)
    assert (list(result["sites"]), result["synthetic"]) == (sites, True)
    assert result["test"]["auc"] > 0.7
    assert result["privacy"]["level"] == "masked"
    # A second `docker compose up` keeps the keys.
    key = (tmp_path / "federation/ca.key").read_bytes()
    subprocess.run(services["setup"]["command"], cwd=tmp_path, env=env, check=True)
    assert (tmp_path / "federation/ca.key").read_bytes() == key
