"""Small real results, on synthetic images."""

import shutil
from contextlib import nullcontext

import pytest

from fedretina.core.progress import silent
from fedretina.report import write_report
from fedretina.settings.commands import RobustnessSettings
from fedretina.settings.study import HeterogeneityGrid, RobustnessGrid
from fedretina_simulation import robustness
from fedretina_simulation.runners import in_this_process
from fedretina_simulation.studies import folder
from fedretina_simulation.studies.heterogeneity import heterogeneity_cells, study_heterogeneity
from fedretina_simulation.studies.robustness import robustness_cells, study_robustness
from local import federate


@pytest.fixture(scope="module")
def without_ray():
    with pytest.MonkeyPatch.context() as patch:
        for module in (folder, robustness):
            patch.setattr(module, "on_ray", lambda *_: nullcontext(in_this_process))
        yield


@pytest.fixture(scope="module")
def federated(oct_sites, tmp_path_factory):
    run = federate(tmp_path_factory.mktemp("federated"), oct_sites, test_fraction=0.3)
    write_report(run)
    return run


@pytest.fixture(scope="module")
def audited(fundus_run, fundus_sites, tmp_path_factory, without_ray):
    out = tmp_path_factory.mktemp("audited") / "result"
    settings = RobustnessSettings(severity=(1, 3, 5), group_by="camera", min_group=3)
    robustness.robustness(fundus_run, fundus_sites[1:], out, settings)
    return out


@pytest.fixture(scope="module")
def heterogeneity_study(oct_sites, tmp_path_factory, without_ray):
    out = tmp_path_factory.mktemp("heterogeneity")
    grid = HeterogeneityGrid(strategies=("fedavg",), partitions=("iid", "shards:2"), seeds=(1, 2))
    options = {"data": oct_sites[1:2], "clients": 2, "rounds": 3, "val_fraction": 0.3}
    cells = heterogeneity_cells(grid, options | {"test_fraction": 0.3}, None, None)
    study_heterogeneity(cells, out, overwrite=False, progress=silent)
    return out


@pytest.fixture(scope="module")
def robustness_study(fundus_sites, tmp_path_factory):
    out = tmp_path_factory.mktemp("robustness")
    grid = RobustnessGrid(models=("resnet18",), scopes=("head",))
    options = {"data": fundus_sites[:1], "val_fraction": 0.2, "test_fraction": 0.2}
    study_robustness(
        robustness_cells(grid, options, None, None), out, overwrite=False, progress=silent
    )
    return out


@pytest.fixture
def copy_of(tmp_path):
    def copy(folder):
        left_behind = shutil.ignore_patterns("report.html", "plots", "tables")
        return shutil.copytree(folder, tmp_path / "copy", ignore=left_behind)

    return copy
