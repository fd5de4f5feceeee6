"""Today's commands, Python names and files hold all that the release's did.

test_stored_files.py holds the layout of the results that it makes; the others are held here.
"""

import json
from pathlib import Path

import pytest

from release import clinic, surface

RELEASED = surface.released()


@pytest.fixture(scope="module")
def commands():
    return surface.commands()


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_a_command_keeps_its_arguments_and_options(commands, name):
    before, now = RELEASED["commands"][name], commands[name]
    for old, new in zip(before["arguments"], now["arguments"], strict=True):
        assert new["required"] <= old["required"]
        assert new["several"] >= old["several"]
    assert [flag for flag in before["options"] if flag not in now["options"]] == []
    for flag, new in now["options"].items():
        old = before["options"].get(flag, new | {"required": False})
        assert new["required"] <= old["required"], flag
        assert new["flag"] == old["flag"], flag
        assert old["default"] in (new["default"], None), flag
        assert set(old["choices"]) <= set(new["choices"] or old["choices"]), flag


@pytest.mark.parametrize("name", RELEASED["python"])
def test_a_python_name_takes_the_calls_that_it_took(name):
    before, now = RELEASED["python"][name], surface.python_names()[name]
    assert now["is"] == before["is"]

    def by_position(parameters):
        return [each for each in parameters if "POSITIONAL" in each[1]]

    old, new = before["parameters"], now["parameters"]
    assert by_position(new)[: len(by_position(old))] == by_position(old)
    assert [each for each in old if each not in new] == []
    added = [each for each in new if each not in old and not each[1].startswith("VAR_")]
    assert [parameter for parameter, _, default in added if default is None] == []


@pytest.mark.parametrize("name", ["imported", "shifted-images", "bundle"])
def test_a_result_keeps_its_files_fields_and_columns(fedretina, stored, name):
    fedretina(*clinic.command(name, "again"))
    assert surface.lost_from_files(RELEASED["results"][name], surface.layout(Path("again"))) == []


def test_inspect_keeps_its_fields(fedretina, stored):
    now = surface.fields(json.loads(fedretina(*clinic.INSPECT.split())))
    assert surface.lost_fields(RELEASED["inspect"], now) == []


def test_what_is_lost_is_noticed_and_what_is_added_is_not():
    def lost(document, columns):
        released = {"a.json": surface.fields({"n": 1, "runs": [{"auc": 0.5}]}), "b.csv": ["x", "y"]}
        return surface.lost_from_files(
            released, {"a.json": surface.fields(document), "b.csv": columns}
        )

    assert lost({"n": 2, "runs": [{"auc": None, "more": 1}]}, ["x", "y", "z"]) == []
    assert lost({"n": "2", "runs": [{"area": 0.5}]}, ["x", "z", "y"]) == [
        "a.json: .n",
        "a.json: .runs[].auc",
        "b.csv: the columns ['x', 'y'] became ['x', 'z', 'y']",
    ]
    assert surface.lost_from_files({"report.html": {}}, {}) == ["report.html is gone"]
