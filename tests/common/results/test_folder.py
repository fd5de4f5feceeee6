import csv

import pytest

from fedretina.core.errors import InputError
from fedretina.results.folder import staged
from fedretina.results.tables import write_csv


def finish(out, text, **how):
    with staged(out, **how) as folder:
        (folder / "metrics.json").write_text(text)


def test_a_result_is_replaced_only_when_asked_and_only_by_a_whole_one(tmp_path):
    out = tmp_path / "run"
    finish(out, "first")
    with pytest.raises(InputError, match="--overwrite"):
        finish(out, "second")
    with pytest.raises(KeyboardInterrupt), staged(out, overwrite=True):
        raise KeyboardInterrupt
    assert (out / "metrics.json").read_text() == "first"
    finish(out, "third", overwrite=True)
    assert (out / "metrics.json").read_text() == "third"
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("folder", ["scans", "scans.partial"])
def test_other_peoples_folders_are_never_replaced(tmp_path, folder):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "eye.png").touch()
    with pytest.raises(InputError, match="another --out"):
        finish(tmp_path / "scans", "x", overwrite=True)
    assert (tmp_path / folder / "eye.png").exists()


def test_two_runs_cannot_share_an_out(tmp_path):
    with staged(tmp_path / "run"), pytest.raises(InputError, match="Another run"):
        finish(tmp_path / "run", "x")


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    write_csv(tmp_path / "t.csv", ["path", "drop"], [["=cmd.jpg", -0.5], ['a,"b"\n.jpg', 1]])
    with (tmp_path / "t.csv").open(newline="") as file:
        assert list(csv.reader(file))[1:] == [["'=cmd.jpg", "-0.5"], ['a,"b"\n.jpg', "1"]]
