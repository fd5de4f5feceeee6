"""A run without test images says so once, and shows no figures."""

import pytest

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


def test_a_robustness_study_is_refused_before_it_trains(cli, fundus_sites, tmp_path):
    options = ["--models", "resnet18", "--scopes", "head", "--test-fraction", 0, "--out", tmp_path]
    status, _, errors = cli("study", "robustness", fundus_sites[1], *options)
    assert status == 2
    assert "no test images" in errors
    assert "--test-fraction is 0" in errors
    assert not (tmp_path / "runs").exists()
