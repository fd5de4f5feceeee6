import shutil
import socket
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

from fedretina.protocol.enrolment import Kit, read_document
from fedretina.settings.federation import Endpoint
from fedretina.settings.policy import Policy
from fedretina_client.deployment.folder import SiteFolder
from fedretina_server.deployment import certificates
from fedretina_server.deployment.folder import FederationFolder

HOST = "hub.example.org"
needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def openssl(line):
    return subprocess.run(["openssl", *line.split()], capture_output=True, text=True, check=True)


def card(folder, name, kit="federation/kit.toml"):
    policy = Policy(name=name, data=Path.cwd())
    return SiteFolder.create(Path(folder), read_document(Kit, Path(kit)), policy).card_file


@pytest.fixture
def hospital_pki():
    """A root, an intermediate and an RSA server certificate, none made by fedretina."""
    ec = "-newkey ec -pkeyopt ec_paramgen_curve:P-256"
    openssl(f"req -x509 {ec} -nodes -keyout root.key -out root.pem -subj /CN=root")
    openssl(
        f"req -x509 {ec} -nodes -keyout mid.key -out mid.pem -subj /CN=mid "
        "-CA root.pem -CAkey root.key"
    )
    openssl(
        "req -x509 -newkey rsa:2048 -nodes -keyout own.key -out leaf.pem -subj /CN=hub -days 90 "
        "-CA mid.pem -CAkey mid.key -addext subjectAltName=DNS:*.example.org "
        "-addext basicConstraints=CA:FALSE"
    )
    Path("own.pem").write_text(Path("leaf.pem").read_text() + Path("mid.pem").read_text())
    return {"--host": HOST, "--certificate": "own.pem", "--key": "own.key", "--ca": "root.pem"}


def flat(options):
    return [word for pair in options.items() if pair[1] for word in pair]


@needs_openssl
@pytest.mark.parametrize(
    ("host", "check"), [(HOST, "hostname"), ("192.0.2.7", "ip"), ("2001:db8::7", "ip")]
)
def test_openssl_accepts_the_certificate(cli, host, check):
    assert cli("federation", "init", "--host", host)[0] == 0
    verified = openssl(
        f"verify -x509_strict -purpose sslserver -verify_{check} {host} "
        "-CAfile federation/ca.pem federation/server.pem"
    )
    assert verified.stdout == "federation/server.pem: OK\n"


def test_only_the_owner_reads_a_secret_and_none_travels(cli):
    cli("federation", "init", "--host", HOST)
    travelling = card("site", "east").read_text() + Path("federation/kit.toml").read_text()
    secrets = sorted(Path().glob("*/*.key"))
    assert [path.name for path in secrets] == ["ca.key", "executor.key", "server.key", "site.key"]
    for path in [*secrets, Path("site/site.toml"), Path("site"), Path("federation")]:
        assert path.stat().st_mode & 0o077 == 0, path
    assert "PRIVATE" not in travelling


def test_init_never_replaces_keys(cli):
    cli("federation", "init", "--host", HOST)
    key = Path("federation/ca.key").read_bytes()
    status, _, errors = cli("federation", "init", "--host", HOST)
    assert (status, Path("federation/ca.key").read_bytes()) == (2, key)
    assert "may hold keys" in errors


@pytest.mark.parametrize(
    "host", ["https://hub.org", "hub.org:443", "", "hub_1", "300.1.2.3", "a b", "ü.org"]
)
def test_a_host_is_a_name_or_an_address(cli, host):
    status, _, errors = cli("federation", "init", "--host", host)
    assert status == 2
    assert "--host cannot be" in errors
    assert not Path("federation").exists()


@pytest.mark.parametrize(
    ("given", "listening"),
    [
        ({"host": "LocalHost"}, ("127.0.0.1", 9092)),
        ({"host": "::1"}, ("::1", 9092)),
        ({"host": HOST, "port": 443}, ("0.0.0.0", 443)),
        (
            {"host": HOST, "port": 443, "listen_host": "192.0.2.7", "listen_port": 8443},
            ("192.0.2.7", 8443),
        ),
    ],
)
def test_where_the_coordinator_listens(given, listening):
    assert Endpoint(**given).listening() == listening


@needs_openssl
def test_an_own_certificate_is_used_and_its_key_stays_out_of_the_kit(cli, hospital_pki):
    root = Path("root.pem").read_text()
    Path("root.pem").write_text(Path("root.key").read_text() + root)
    assert cli("federation", "init", *flat(hospital_pki))[0] == 0
    assert read_document(Kit, Path("federation/kit.toml")).authority == root
    assert Path("federation/server.pem").read_text() == Path("own.pem").read_text()
    assert "--certificate and --key" in cli("federation", "renew")[2]


@needs_openssl
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"--host": "hub.example.com"}, "Hostname mismatch"),
        ({"--certificate": "leaf.pem"}, "unable to get local issuer"),
        ({"--key": "root.key"}, "is not the key of"),
        ({"--key": "own.pem"}, "no PEM private key"),
        ({"--ca": "root.key"}, "no PEM certificate"),
        ({"--ca": "nowhere.pem"}, "Cannot read"),
        ({"--ca": None}, "Give --ca too"),
        ({"--key": None}, "together"),
    ],
)
def test_a_certificate_that_sites_would_refuse_is_refused_at_once(
    cli, hospital_pki, change, message
):
    status, _, errors = cli("federation", "init", *flat(hospital_pki | change))
    assert status == 2
    assert message in errors
    assert not Path("federation").exists()


def test_renewal_keeps_the_kit_unless_the_address_changed(cli):
    cli("federation", "init", "--host", HOST)
    kit, certificate = (Path("federation", name).read_text() for name in ("kit.toml", "server.pem"))
    assert "need change nothing" in cli("federation", "renew")[1]
    assert Path("federation/kit.toml").read_text() == kit
    assert Path("federation/server.pem").read_text() != certificate

    Path("federation/federation.toml").write_text('host = "new.example.org"\nport = 443\n')
    assert "Hostname mismatch" in cli("federation", "up")[2]
    assert "Every site must replace" in cli("federation", "renew")[1]
    assert read_document(Kit, Path("federation/kit.toml")).address == "new.example.org:443"


def test_up_renews_a_certificate_that_is_running_out(cli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        with monkeypatch.context() as patch:
            patch.setattr(certificates, "_SERVER_LIFE", timedelta(days=3))
            cli("federation", "init", "--host", "127.0.0.1", "--port", taken.getsockname()[1])
        folder = FederationFolder.open(Path("federation"))
        before = folder.expiry()
        assert "needs renewing" in cli("federation", "status")[2]
        status, _, errors = cli("federation", "up")
    assert folder.expiry() - before > timedelta(days=390)
    assert status == 2
    assert "Cannot listen on 127.0.0.1" in errors


def test_up_refuses_a_key_that_others_can_read(cli):
    cli("federation", "init", "--host", "127.0.0.1")
    Path("federation/server.key").chmod(0o644)
    assert "chmod 600" in cli("federation", "up")[2]


def test_sites_are_added_listed_and_removed(cli):
    cli("federation", "init", "--host", HOST)
    for folder, name in [("a", "St. Mary"), ("b", "Zu\u0308rich ")]:
        assert cli("federation", "add-site", card(folder, name))[0] == 0
    assert cli("federation", "add-site", "a/card.toml")[0] == 0
    assert cli("federation", "remove-site", "Zürich")[0] == 0
    status, output, errors = cli("federation", "status")
    assert output.splitlines()[1:] == [
        f"  St. Mary  training    offline  {SiteFolder(Path('a')).card().fingerprint}"
    ]
    assert (status, "is not up" in errors) == (1, True)
    assert "The sites are: St. Mary." in cli("federation", "remove-site", "../federation")[2]


def test_a_card_that_does_not_belong_is_refused(cli):
    cli("federation", "init", "--host", HOST)
    cli("federation", "init", "--host", HOST, "--folder", "other")
    text = card("a", "east").read_text()
    cli("federation", "add-site", "a/card.toml")
    Path("renamed.toml").write_text(text.replace('"east"', '"west"'))
    Path("damaged.toml").write_text(text.replace("AAAA", "AA"))
    for path, message in [
        (card("b", "EAST"), "already has the name"),
        ("renamed.toml", "already has the key"),
        ("damaged.toml", "ask for the file again"),
        (card("c", "north", "other/kit.toml"), "another federation's kit"),
        ("federation/kit.toml", "is not a card"),
        ("a/site.toml", "is not a card"),
    ]:
        status, _, errors = cli("federation", "add-site", path)
        assert (status, message in errors) == (2, True), errors
    assert list(FederationFolder.open(Path("federation")).sites()) == ["east"]
