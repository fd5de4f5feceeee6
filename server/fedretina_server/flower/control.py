"""Talks to the running SuperLink, on loopback. Written against Flower 1.39's HTTP clients."""

import ssl
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import httpx
from flwr.proto.control_pb2 import ListNodesRequest, RegisterNodeRequest, UnregisterNodeRequest
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.protobuf.client import ProtobufClient, ProtobufClientInterceptor
from flwr.supercore.retry import RetryInvoker, constant

from fedretina.core.errors import RunError
from fedretina.core.processes import LOOPBACK
from fedretina.protocol.enrolment import Card, read_document
from fedretina.protocol.keys import site_public_key
from fedretina.settings.federation import Port
from fedretina.settings.fields import Options
from fedretina_server.deployment.folder import FederationFolder

RUNNING = "running.toml"
C = TypeVar("C", bound=ProtobufClient)


class DownError(RunError):
    """The SuperLink does not answer."""


class Running(Options):
    """How to reach the SuperLink that `federation up` last started."""

    control_port: Port
    certificate: str


@contextmanager
def connected(
    kind: type[C], folder: FederationFolder, interceptors: Sequence[ProtobufClientInterceptor] = ()
) -> Iterator[C]:
    down = DownError("The coordinator is not up. Start `fedretina federation up`.")
    if not (folder.path / RUNNING).exists():
        raise down
    running = read_document(Running, folder.path / RUNNING)
    # The certificate itself is trusted, since it names the public host and not loopback.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=running.certificate)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.check_hostname = False
    # Flower's own policy retries for ever. This one only outlasts an idle connection's closing.
    retries = RetryInvoker(lambda: constant(0.05), httpx.TransportError, max_tries=3, max_time=None)
    url = f"https://{LOOPBACK}:{running.control_port}"
    client = kind(url, interceptors=interceptors, verify=context, retry_invoker=retries)
    client.close()
    # Flower's would follow the shell's proxy settings, even to loopback.
    client._client = httpx.Client(verify=context, timeout=120, trust_env=False)
    try:
        with client:
            yield client
    except httpx.TransportError:
        raise down from None


def node_key(card: Card) -> bytes:
    return public_key_to_bytes(site_public_key(card.public_key))


def synchronize(folder: FederationFolder) -> dict[str, NodeInfo | None]:
    """Makes the SuperLink accept the folder's sites and no others; gives their nodes by name.

    A site has no node if its key was removed before: a SuperLink never takes a key twice.
    """
    with folder.sites_lock(), connected(ControlHttpClient, folder) as control:
        wanted = {name: node_key(card) for name, card in folder.sites().items()}
        nodes = control.ListNodes(ListNodesRequest()).nodes_info
        for node in _accepted(nodes):
            if wanted.get(node.name) != node.public_key:
                control.UnregisterNode(UnregisterNodeRequest(node_id=node.node_id))
        for name, key in wanted.items():
            if all(key != node.public_key for node in nodes):
                control.RegisterNode(RegisterNodeRequest(public_key=key, name=name))
        nodes = control.ListNodes(ListNodesRequest()).nodes_info
        by_key = {node.public_key: node for node in _accepted(nodes)}
        return {name: by_key.get(key) for name, key in wanted.items()}


def _accepted(nodes: Iterable[NodeInfo]) -> list[NodeInfo]:
    return [node for node in nodes if node.status != "unregistered"]


def state_of(node: NodeInfo | None) -> str:
    return "online" if node and node.status == "online" else "offline"
