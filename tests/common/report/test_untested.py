"""A run without test images says so once, and shows no figures."""

import pytest

from fedretina.core.errors import InputError
from fedretina.settings.study import RobustnessGrid
from fedretina_simulation.studies.robustness import robustness_cells
from report_pages import text_of


@pytest.mark.parametrize(
    "command",
    [["train"], ["study", "heterogeneity", "--strategies", "pooled", "--seeds", 1, "--rounds", 2]],
)
def test_the_terminal_and_the_page_say_it_once(cli, oct_sites, tmp_path, command):
    status, output, errors = cli(*command, oct_sites[2], "--test-fraction", 0, "--out", tmp_path)
    assert status == 0, errors
    for text in (output + errors, text_of(tmp_path)):
        assert "undefined" not in text
        assert text.count("no test images") == 1


def test_a_robustness_study_is_refused_before_it_trains(fundus_sites):
    grid = RobustnessGrid(models=("resnet18",), scopes=("head",))
    with pytest.raises(InputError, match=r"no test images.*--test-fraction is 0"):
        robustness_cells(grid, {"data": fundus_sites[:1], "test_fraction": 0}, None, None)
