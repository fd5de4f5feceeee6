"""The built wheel, installed outside the checkout. Its dependencies are this environment's."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from flower import BIN, flower_federation
from local import metrics

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The programs of an environment whose fedretina comes from the wheel alone."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    venv.create(folder / "env", symlinks=True)
    programs = folder / "env/bin"
    pip = [sys.executable, "-m", "pip", "--python", programs / "python", "install", "--no-index"]
    subprocess.run([*pip, "--no-deps", *folder.glob("*.whl")], check=True, capture_output=True)
    # A folder named in a .pth file has its own .pth files ignored, the editable install's too.
    (packages,) = (folder / "env").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    for script in [*BIN.glob("flwr*"), *BIN.glob("flower-*")]:
        (programs / script.name).write_text(script.read_text().replace(str(BIN), str(programs)))
        (programs / script.name).chmod(0o755)
    where = [programs / "python", "-c", "import fedretina_client as c; print(c.__file__)"]
    assert subprocess.check_output(where, cwd=folder, text=True).startswith(str(packages))
    return programs


def test_the_demo_runs(installed, tmp_path):
    output = subprocess.check_output([installed / "fedretina", "demo"], cwd=tmp_path, text=True)
    result = metrics(tmp_path / "fedretina-demo/oct")
    assert "synthetic" in output
    assert len(result["sites"]) == 3
    assert 0.6 < result["test"]["accuracy"] < 0.99
    shifts = metrics(tmp_path / "fedretina-demo/fundus-robustness")["shifts"]
    assert 0.7 < shifts["clean"]["auc"] < 1
    assert output.count("report.html") == 2


def test_the_wheel_serves_a_grpc_run(installed, oct_sites, resnet18, tmp_path):
    bundle = [installed / "fedretina", "federation", "bundle", "--out", tmp_path / "app"]
    subprocess.run(bundle, check=True, cwd=tmp_path)
    with flower_federation(tmp_path, [f"site='east' data='{oct_sites[0]}'"], installed) as run:
        log = run(tmp_path / "app", f"out='{tmp_path}/run' preset='oct-paper' clients=1 rounds=1")
    assert (tmp_path / "run").is_dir(), log
    assert metrics(tmp_path / "run")["exchanges"] == 5
