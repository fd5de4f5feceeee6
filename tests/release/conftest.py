import shutil

import pytest

pytest.register_assert_rewrite("release")

from release.clinic import unpack  # noqa: E402


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A fresh copy of what the release wrote, as the working folder."""
    folder = unpack(tmp_path / "clinic")
    monkeypatch.chdir(folder)
    yield folder
    # Pytest keeps temporary folders, and each of these holds 36 MB.
    shutil.rmtree(folder)


@pytest.fixture
def fedretina(cli):
    """Runs a command that must succeed, and gives its output."""

    def run(*words):
        status, output, errors = cli(*words)
        assert status == 0, errors
        return output

    return run
