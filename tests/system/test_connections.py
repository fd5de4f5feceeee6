"""Records every address that is contacted, in a network namespace that has only loopback."""

import ipaddress
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from deployed import SITES
from fedretina.core.offline import FLOWER_ENVIRONMENT
from local import metrics

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
TESTS = Path(__file__).parents[1]
NAMESPACE = ["unshare", "--map-root-user", "--net", "--mount"]


@pytest.fixture
def traced(tmp_path, resnet18):
    """Runs a command; gives the address and port of everything that it or its children called."""
    tools = all(map(shutil.which, ("unshare", "strace", "ip")))
    if not tools or subprocess.run([*NAMESPACE, "true"], capture_output=True).returncode:
        pytest.skip("needs strace, ip, and the right to make a network namespace")
    (tmp_path / "hosts").write_text("127.0.0.1 localhost coordinator.example.org\n")
    enter = 'ip link set lo up && mount --bind hosts /etc/hosts && exec "$@"'
    calls = "trace=connect,sendto,sendmsg,sendmmsg"
    strace = ["strace", "--seccomp-bpf", "-f", "-qq", "-s0", "-e", calls, "-o", "trace"]
    # The product must set these itself.
    switches = {*FLOWER_ENVIRONMENT, "RAY_USAGE_STATS_ENABLED", "HF_HUB_OFFLINE"}
    environment = {
        k: v for k, v in os.environ.items() if k not in switches and "proxy" not in k.lower()
    }

    def run(*command):
        whole = [*NAMESPACE, "sh", "-c", enter, "sh", *strace, sys.executable, *map(str, command)]
        done = subprocess.run(whole, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        pattern = r'sin6?_port=htons\((\d+)\)[^"]*"([^"]+)"'
        return {
            (host, int(port))
            for port, host in re.findall(pattern, (tmp_path / "trace").read_text())
        }

    return run


def outside(contacts):
    """A name server counts even on loopback, since it would pass the question on."""

    def local(host):
        address = ipaddress.ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback

    return {(host, port) for host, port in contacts if not local(host) or port == 53}


def test_the_recording_sees_what_a_child_process_attempts(traced):
    attempt = "import socket; socket.socket().connect_ex(('127.0.0.9', 4021))"
    script = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {attempt!r}])"
    assert traced("-c", script) == {("127.0.0.9", 4021)}
    assert outside({("127.0.0.9", 1), ("::ffff:127.0.0.1", 1), ("192.0.2.1", 1)}) == {
        ("192.0.2.1", 1)
    }


def test_a_simulation_contacts_only_loopback(traced, oct_sites):
    contacts = traced("-m", "fedretina_cli", "simulate", *oct_sites, "--out", "run")
    assert len(contacts) > 1
    assert not outside(contacts)


def test_the_guide_trains_and_tests_on_real_scans_and_contacts_only_loopback(
    traced, sample_data, tmp_path
):
    # Every shift of a test scan passes through the backbone, so a fifth of them will do.
    scans = sorted((sample_data / "kermany").glob("train/*/*.jpeg"))
    scans += sorted((sample_data / "kermany").glob("test/*/*.jpeg"))[::5]
    for scan in scans:
        site = SITES[int(scan.name.split("-")[1]) % len(SITES)]
        link = tmp_path / site / "images" / scan.relative_to(sample_data / "kermany")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(scan)

    contacts = traced(TESTS / "guide.py", tmp_path)
    assert any(port == 9092 for _, port in contacts)
    assert not outside(contacts)

    trained = metrics(tmp_path / "coordinator/runs/oct")
    assert list(trained["sites"]) == list(SITES)
    assert not trained["synthetic"]
    assert trained["test"]["n"] == sum(scan.parts[-3] == "test" for scan in scans)
    assert trained["test"]["accuracy"] > 0.8
    tested = metrics(tmp_path / "coordinator/runs/oct-robustness")
    assert list(tested["sites"]) == [f"{site}-test" for site in SITES]
    assert tested["shifts"]["clean"]["confusion"] == trained["test"]["confusion"]
    assert len(tested["shifts"]) == 4
