import errno
import pickle
from pathlib import Path

import pytest

from fedretina.core.storage import WriteError, replacing, writing_to

FULL = Path("/dev/full")


def test_a_full_disk_names_the_real_file_and_leaves_the_old_one(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("old")

    def write():
        with replacing(path) as temporary:
            temporary.write_text("half")
            FULL.write_text("the rest")

    with pytest.raises(WriteError) as raised:
        write()
    assert str(raised.value) == (
        f"Cannot write {path}: No space left on device. Make room on that disk, and try again."
    )
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_the_innermost_name_is_kept_also_between_processes(tmp_path):
    with pytest.raises(OSError, match="No space") as raised, writing_to(tmp_path), writing_to(FULL):
        FULL.write_text("text")
    arrived = pickle.loads(pickle.dumps(raised.value))
    assert (arrived.errno, arrived.filename) == (errno.ENOSPC, str(FULL))
    assert str(arrived) == str(raised.value)


def test_another_failure_is_not_called_a_full_disk(tmp_path):
    (tmp_path / "file").touch()
    path = tmp_path / "file" / "table.csv"
    with pytest.raises(WriteError, match="Check that it may be written"), replacing(path):
        pass
