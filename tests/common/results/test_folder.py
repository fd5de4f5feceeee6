import csv
import itertools
import os

import pytest

from fedretina.core.errors import InputError
from fedretina.results.folder import resumable, staged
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


def texts(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def replace_until(step, out, files):
    """In a child process, which dies without cleaning up before its step-th change on disk."""
    steps = itertools.count()

    def dying(call):
        return lambda *a, **k: os._exit(9) if next(steps) == step else call(*a, **k)

    if not (child := os.fork()):
        try:
            with staged(out, overwrite=True) as folder:
                fill(folder, files)
                for name in ("rename", "replace", "unlink", "rmdir", "mkdir"):
                    setattr(os, name, dying(getattr(os, name)))
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.parametrize("mine", [{}, {"notes.txt": "mine", "plots/mine.svg": "mine"}])
def test_a_kill_at_any_step_of_a_replacement_loses_nothing(tmp_path, mine):
    old = dict.fromkeys(["metrics.json", "split.csv", "plots/learning.svg"], "old")
    new = dict.fromkeys(["metrics.json", "split.csv", "tables/roc.csv"], "new")
    for step in itertools.count():
        out = tmp_path / str(step)
        with staged(out) as folder:
            fill(folder, old)
        fill(out, mine)
        status = replace_until(step, out, new)
        assert mine.items() <= texts(out).items()
        if (out / "metrics.json").exists():
            assert texts(out) in (old | mine, new | mine)
        else:
            assert texts(tmp_path / f"{step}.partial/ready") == new
        with pytest.raises(KeyboardInterrupt), staged(out, overwrite=True):
            raise KeyboardInterrupt
        assert texts(out) in (old | mine, new | mine)
        assert not (tmp_path / f"{step}.partial").exists()
        if status != 9:
            break
    assert (status, step > 8, texts(out)) == (0, True, new | mine)


def test_a_file_that_appears_in_the_way_meanwhile_is_kept(tmp_path):
    def work():
        with resumable(tmp_path / "run") as workspace:
            fill(workspace.result, {"metrics.json": "new"})
            fill(tmp_path / "run", {"metrics.json": "mine"})

    with pytest.raises(InputError, match="is your own"):
        work()
    assert texts(tmp_path) == {"run/metrics.json": "mine"}


def test_an_inventory_reaches_nothing_outside_its_folder(tmp_path):
    out = tmp_path / "run"
    with staged(out) as folder:
        fill(folder, {"metrics.json": "old", "clean/eye.png": "old"})
    (out / "clean").rename(tmp_path / "kept")
    (out / "clean").symlink_to(tmp_path / "kept")
    finish(out, "new", overwrite=True)
    assert texts(tmp_path / "kept") == {"eye.png": "old"}


def test_two_runs_cannot_share_an_out(tmp_path):
    with staged(tmp_path / "run"), pytest.raises(InputError, match="Another run"):
        finish(tmp_path / "run", "x")


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    write_csv(tmp_path / "t.csv", ["path", "drop"], [["=cmd.jpg", -0.5], ['a,"b"\n.jpg', 1]])
    with (tmp_path / "t.csv").open(newline="") as file:
        assert list(csv.reader(file))[1:] == [["'=cmd.jpg", "-0.5"], ['a,"b"\n.jpg', "1"]]
