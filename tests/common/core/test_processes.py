import subprocess
import sys

import psutil

from fedretina.core.processes import tethered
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
