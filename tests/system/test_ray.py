import ipaddress
import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from fedretina.core.errors import RunError
from fedretina.settings.run import compose
from fedretina_simulation.local_runs import simulate
from fedretina_simulation.runners import on_ray
from flower import wait_until
from local import federate, weights


def test_one_and_two_workers_give_the_same_bits(oct_sites, tmp_path):
    options = {"data": oct_sites[:1], "clients": 5, "partition": "shards:2", "rounds": 5}
    for workers in (1, 2):
        settings = compose({**options, "workers": workers}, preset="oct-paper")
        simulate(settings, tmp_path / str(workers))
    one, two = weights(tmp_path / "1"), weights(tmp_path / "2")
    assert one["head.weight"].any()
    assert all(np.array_equal(one[name], two[name]) for name in one)
    assert not [p for p in psutil.Process().children(recursive=True) if "ray" in p.name()]


def test_a_sites_exception_ends_the_run_with_its_name_and_a_code(oct_sites, tmp_path, shared_cache):
    def with_one_site_broken(settings, sites, workspace, progress):
        (workspace.checkpoint / "sites/1").mkdir(parents=True)
        (workspace.checkpoint / "sites/1" / workspace.run_id).write_text("in a folder's way")
        with on_ray(3, settings) as runner:
            runner(settings, sites, workspace, progress)

    with pytest.raises(RunError, match="Site 'north' failed with error internal-error") as raised:
        federate(tmp_path, oct_sites, runner=with_one_site_broken)
    (log,) = [
        p for p in shared_cache.glob("logs/*/north.log") if str(p.parent) in str(raised.value)
    ]
    assert "Traceback" in log.read_text()


def alive(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(running, processes))


def is_loopback(address):
    ip = ipaddress.ip_address(address.ip)
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


@pytest.mark.parametrize(
    ("how", "status"),
    [(signal.SIGINT, 130), pytest.param(signal.SIGKILL, -9, marks=pytest.mark.slow)],
)
def test_a_run_stays_on_loopback_and_leaves_no_process_when_stopped(
    oct_sites, tmp_path, how, status
):
    command = [
        sys.executable,
        "-m",
        "fedretina_cli",
        "simulate",
        *oct_sites,
        "--out",
        tmp_path / "r",
    ]
    with subprocess.Popen(
        [*command, "--strategy", "fedavg", "--rounds", "100000"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as launcher:
        try:
            assert any(line.startswith("Training") for line in launcher.stderr)
            started = psutil.Process(launcher.pid).children(recursive=True)
            names = {process.name() for process in alive(started)}
            sockets = [c for process in alive(started) for c in process.net_connections("inet")]
        finally:
            os.killpg(launcher.pid, how)
        assert "Traceback" not in launcher.stderr.read()
    assert launcher.returncode == status
    assert "raylet" in names
    assert sockets
    assert [c for c in sockets if not is_loopback(c.laddr)] == []
    wait_until(lambda: not alive(started), 20 if how == signal.SIGKILL else 0)
    assert not (tmp_path / "r").exists()
