import io
import tomllib
import zipfile
from pathlib import Path

import pytest
from flwr.cli.build import build_fab_from_disk

from fedretina.core.errors import InputError
from fedretina_server.bundle import flower_app_table, read_run_config

ROOT = Path(__file__).parents[2]


def test_the_checkout_declares_the_generated_bundle():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
    assert declared == {"fab-include": ["/LICENSE"], **flower_app_table()}


def test_the_checkouts_bundle_holds_no_code(checkout):
    names = zipfile.ZipFile(io.BytesIO(build_fab_from_disk(checkout))).namelist()
    assert sorted(names) == [".info/CONTENT", "LICENSE", "pyproject.toml"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"clients": 2}, "Name the run folder"),
        ({"out": "run", "clients": 2}, "full path"),
        ({"out": "/run"}, "clients=N"),
    ],
)
def test_an_incomplete_run_config_says_what_is_missing(given, message):
    with pytest.raises(InputError, match=message):
        read_run_config(flower_app_table()["config"] | given)
