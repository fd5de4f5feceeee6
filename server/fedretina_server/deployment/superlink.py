"""`federation up`: keeps Flower's SuperLink running, with the folder's certificate and sites."""

import socket
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from subprocess import Popen

from filelock import FileLock, Timeout

from fedretina.core.errors import InputError, RunError
from fedretina.core.offline import FLOWER_ENVIRONMENT
from fedretina.core.processes import LOOPBACK, free_port, only_one, program, tethered
from fedretina.core.progress import Notify
from fedretina.protocol.enrolment import RENEWAL_NOTICE, write_document
from fedretina.settings.federation import OwnCertificate, address
from fedretina_server.deployment.folder import FederationFolder
from fedretina_server.flower.control import RUNNING, DownError, Running, state_of, synchronize

RUN_LOCK = "run.lock"
_LOG = "superlink.log"
_LOOK_SECONDS = 2.0


def serve(folder: FederationFolder, notify: Notify) -> None:
    """Never returns. A SuperLink that stops is started again."""
    with only_one(folder.path / "up.lock", f"The federation in {folder.path} is already up."):
        while True:
            _renew_if_due(folder, notify)
            folder.check_certificate()
            try:
                _serve_once(folder, notify)
            finally:
                (folder.path / RUNNING).unlink(missing_ok=True)


def _serve_once(folder: FederationFolder, notify: Notify) -> None:
    endpoint, port = folder.endpoint(), free_port()
    fleet = address(*endpoint.listening())
    _check_free(*endpoint.listening())
    running = Running(control_port=port, certificate=folder.certificate.read_text())
    write_document(folder.path / RUNNING, running)
    environment = FLOWER_ENVIRONMENT | {
        "FLWR_HOME": str(folder.path / "flower"),
        # At the default level, every look for a reply is a line.
        "FLWR_LOG_LEVEL": "WARNING",
    }
    with (
        ExitStack() as between_runs,
        (folder.path / _LOG).open("ab") as log,
        tethered(_command(folder, port, fleet), environment, log) as link,
    ):
        _await_start(folder, link)
        notify(f"The coordinator is up at {folder.kit().address} (listening on {fleet}).")
        states: dict[str, str] = {}
        while link.poll() is None:
            with suppress(DownError, Timeout):
                nodes = synchronize(folder)
                for name, node in nodes.items():
                    if states.get(name, "offline") != state_of(node):
                        notify(f"Site {name!r} is {state_of(node)}.")
                states = {name: state_of(node) for name, node in nodes.items()}
                _renew_if_due(folder, notify)
                if None in nodes.values() or folder.certificate.read_text() != running.certificate:
                    between_runs.enter_context(FileLock(folder.path / RUN_LOCK, blocking=False))
                    notify("Restarting the SuperLink, for a new certificate or a returning site.")
                    return
            time.sleep(_LOOK_SECONDS)
    notify(f"The SuperLink stopped, and is being started again. Its log is {folder.path / _LOG}.")


def _command(folder: FederationFolder, control_port: int, fleet: str) -> list[str]:
    # Without --database, what the sites send stays in memory; `synchronize` restores the keys.
    return [
        program("flower-superlink"),
        *("--fleet-api-address", fleet, "--host", LOOPBACK, "--port", str(control_port)),
        *("--ssl-ca-certfile", str(folder.authority), "--ssl-certfile", str(folder.certificate)),
        *("--ssl-keyfile", str(folder.key), "--enable-supernode-auth"),
        # No executor is started, so a bundle that a local user submits is never run.
        *("--isolation", "process", "--superexec-auth-secret-file", str(folder.executor_secret)),
        "--disable-runtime-dependency-installation",
    ]


def _await_start(folder: FederationFolder, link: Popen[bytes]) -> None:
    while link.poll() is None:
        with suppress(DownError):
            synchronize(folder)
            return
    raise RunError(f"The SuperLink did not start. Its log is {folder.path / _LOG}.")


def _check_free(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except PermissionError:
        raise InputError(
            f"This user may not listen on port {port}. Give it CAP_NET_BIND_SERVICE, or forward "
            "the port to a higher one and set `listen-port` in federation.toml."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot listen on {address(host, port)}: {error.strerror}. Stop the program that "
            "does, or set `listen-host` and `listen-port` in federation.toml."
        ) from None


def _renew_if_due(folder: FederationFolder, notify: Notify) -> None:
    if folder.expiry() - datetime.now(UTC) < RENEWAL_NOTICE:
        # The user's own certificate cannot be renewed from here; `status` warns of its end.
        with suppress(InputError):
            folder.renew(OwnCertificate())
            notify(f"The certificate was renewed until {folder.expiry():%Y-%m-%d}.")
