"""Limits of containers and schedulers, read from files laid out as the kernel has them."""

import os
import subprocess
import sys

import pytest

from fedretina.core import cgroups, machine
from fedretina.core.cgroups import Limits, limits_of

GB = 10**9


def limits(folder, groups, mounts, files):
    (folder / "cgroup").write_text(groups)
    place = str(folder).replace(" ", r"\040")
    lines = [
        f"3{n} 27 0:3{n} {root} {place}/{at} rw shared:9 - {kind}"
        for n, (root, at, kind) in enumerate(mounts)
    ]
    (folder / "mountinfo").write_text("\n".join(["22 1 8:1 / / rw - ext4 /dev/sda1 rw", *lines]))
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    return limits_of(folder)


@pytest.mark.parametrize(
    ("group", "files", "expected"),
    [
        ("/", {"v2/cpu.max": "150000 100000", "v2/memory.max": str(2 * GB)}, (1.5, 2 * GB)),
        ("/", {"v2/cpu.max": "max 100000", "v2/memory.max": "max"}, (None, None)),
        ("/", {"v2/cpu.max": "", "v2/memory.max": "-"}, (None, None)),
        (
            "/job/step",
            {
                "v2/job/cpu.max": "200000 100000",
                "v2/job/step/cpu.max": "800000 100000",
                "v2/job/memory.max": str(4 * GB),
                "v2/job/step/memory.high": str(3 * GB),
                "v2/other/cpu.max": "1000 100000",
            },
            (2, 3 * GB),
        ),
    ],
)
def test_version_2(tmp_path, group, files, expected):
    mounts = [("/", "v2", "cgroup2 cgroup2 rw,nsdelegate")]
    assert limits(tmp_path, f"0::{group}\n", mounts, files) == expected


@pytest.mark.parametrize(("root", "below"), [("/", "docker/abc/"), ("/docker/abc", "")])
@pytest.mark.parametrize(("quota", "cores"), [("50000", 0.5), ("-1", None)])
def test_version_1_on_the_host_and_in_a_container(tmp_path, root, below, quota, cores):
    (folder := tmp_path / "with space").mkdir()
    groups = "4:memory:/docker/abc\n3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n0::/\n"
    mounts = [
        (root, "cpu", "cgroup cgroup rw,cpu,cpuacct"),
        (root, "memory", "cgroup cgroup rw,memory"),
        ("/", "unified", "cgroup2 cgroup2 rw"),
    ]
    files = {
        f"cpu/{below}cpu.cfs_quota_us": quota,
        f"cpu/{below}cpu.cfs_period_us": "100000",
        f"memory/{below}memory.limit_in_bytes": str(GB),
    }
    assert limits(folder, groups, mounts, files) == (cores, GB)


def test_a_machine_without_cgroups_has_no_limits(tmp_path):
    assert limits_of(tmp_path) == (None, None)


@pytest.fixture
def container(monkeypatch):
    """On a host of 64 cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    others = {k: v for k, v in os.environ.items() if k not in machine.THREAD_VARIABLES}
    monkeypatch.setattr(os, "environ", others)
    return lambda *given: monkeypatch.setattr(cgroups, "own_limits", lambda: Limits(*given))


@pytest.mark.parametrize(("quota", "cores"), [(None, 64), (0.2, 1), (2.5, 3), (100, 64)])
def test_threads_keep_to_the_quota(container, quota, cores):
    container(quota, None)
    machine.keep_to_usable_cores()
    assert machine.usable_cores() == cores
    assert os.environ.get("OPENBLAS_NUM_THREADS") == (str(cores) if cores < 64 else None)


def test_a_users_own_number_of_threads_stands(container):
    container(2, None)
    os.environ["OMP_NUM_THREADS"] = "7"
    machine.keep_to_usable_cores()
    assert [os.environ.get(name) for name in machine.THREAD_VARIABLES] == ["7", None, None]


@pytest.mark.parametrize(("memory", "workers"), [(GB // 2, 1), (16 * GB // 10, 2), (2 * GB, 3)])
def test_workers_keep_to_the_memory(container, memory, workers):
    container(8, memory)
    assert machine.workers_that_fit(3 * GB // 10, besides=GB) == workers


@pytest.mark.parametrize(
    ("own", "expected"), [({}, "10"), ({"OPENBLAS_THREAD_TIMEOUT": "25"}, "25")]
)
def test_the_command_lets_idle_threads_sleep_before_numpy_is_imported(own, expected):
    program = (
        "import os, sys, fedretina_cli; "
        "print(os.environ['OPENBLAS_THREAD_TIMEOUT'], 'numpy' in sys.modules)"
    )
    others = {k: v for k, v in os.environ.items() if k != "OPENBLAS_THREAD_TIMEOUT"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=others | own, text=True)
    assert printed.split() == [expected, "False"]
