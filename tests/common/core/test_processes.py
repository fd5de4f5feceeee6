import subprocess
import sys
from functools import partial

import psutil
import pytest

from doomed import die
from fedretina.core.errors import DataError, RunError
from fedretina.core.processes import in_child, tethered
from fedretina.data.dataset import read_manifest
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Splitting
from flower import wait_until

# Leaves a grandchild behind, and says who both are.
FAMILY = ["sh", "-c", "sleep 600 & echo $$ $!; wait"]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_command_and_its_children_end_with_the_block():
    with tethered(FAMILY, {}, subprocess.PIPE) as process:
        family = [int(pid) for pid in process.stdout.readline().split()]
        assert [alive(pid) for pid in family] == [True, True]
    assert not any(map(alive, family))


def test_they_end_when_the_parent_is_killed_outright():
    script = f"""
from fedretina.core.processes import tethered
with tethered({FAMILY}, {{}}) as process:
    process.wait()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        family = [int(pid) for pid in parent.stdout.readline().split()]
        assert [alive(pid) for pid in family] == [True, True]
        parent.kill()
    wait_until(lambda: not any(map(alive, family)))


def test_the_commands_status_comes_back():
    with tethered(["sh", "-c", "exit $STATUS"], {"STATUS": "7"}) as process:
        assert process.wait() == 7


def test_a_child_reports_its_progress_and_its_error(tmp_path):
    (tmp_path / "CNV").mkdir()
    (tmp_path / "CNV/scan.png").write_text("damaged")
    stages = []
    with pytest.raises(DataError, match=r"scan\.png"):
        in_child(
            partial(read_manifest, tmp_path, Reading(), Splitting()),
            lambda stage, done, total: stages.append(stage),
        )
    assert "Listing files" in stages


def test_a_child_that_is_killed_is_an_error():
    with pytest.raises(RunError, match="killed"):
        in_child(die)
