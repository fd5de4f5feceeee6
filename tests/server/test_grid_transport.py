"""Who the transport takes a node for. tests/system has it on real Flower processes."""

import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.task_identity import TaskIdentity

from fedretina.core.errors import RunError
from fedretina.protocol.envelope import Envelope
from fedretina_server.flower import grid_transport
from fedretina_server.flower.grid_transport import GridTransport

REQUEST = Envelope(run_id="ab" * 16, holds="Prepare", payload=b"")


class Grid:
    """Every node answers at once, and claims to be `north`."""

    def __init__(self, *registered):
        self.nodes = [
            NodeInfo(node_id=number, name=name, public_key=key)
            for number, (name, key) in enumerate(registered, start=2)
        ]
        self.asked = []

    def get_nodes(self):
        return self.nodes

    def push_messages(self, messages):
        for message in messages:
            vars(message.metadata)["_message_id"] = str(len(self.asked))
            self.asked.append(message)
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, ids):
        content = RecordDict({"0": ConfigRecord(REQUEST.replace(site="north").pieces()["0"])})
        return [Message(content, reply_to=self.asked[int(key)]) for key in ids]


@pytest.fixture(autouse=True)
def inside_a_run(monkeypatch):
    for field in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, field, 1)


def test_a_registered_node_cannot_name_itself():
    transport = GridTransport(Grid(("east", b"e"), ("", b"anonymous")))
    assert list(transport.introduce("query", REQUEST, 1)) == ["east", "north"]


def test_two_nodes_cannot_share_a_name():
    with pytest.raises(RunError, match="Two sites are called 'north'"):
        GridTransport(Grid(("north", b"n"), ("", b"anonymous"))).introduce("query", REQUEST, 1)


def test_a_roster_admits_a_name_only_with_its_key():
    grid = Grid(("east", b"e"), ("west", b"another"), ("tester", b"t"))
    transport = GridTransport(grid, {"east": b"e", "west": b"w"})
    with pytest.raises(RunError, match="Missing: west"):
        transport.wait_for(2, 2, 0.01)
    replies = transport.exchange("train", {"east": REQUEST, "west": REQUEST}, 3600)
    assert replies["west"].reason == "is offline"
    assert [message.metadata.dst_node_id for message in grid.asked] == [2]


@pytest.mark.parametrize("returns", [True, False])
def test_a_site_that_has_just_gone_is_waited_for_once(monkeypatch, returns):
    monkeypatch.setattr(grid_transport, "_ROLL_CALL_SECONDS", 0)
    monkeypatch.setattr(grid_transport, "_RESTART_SECONDS", 3600 if returns else 0)
    grid = Grid(("east", b"e"))
    transport = GridTransport(grid)
    transport.introduce("query", REQUEST, 1)
    looks = iter([[], [], grid.nodes] if returns else [])
    grid.get_nodes = lambda: next(looks, grid.nodes * returns)
    reply = transport.exchange("train", {"east": REQUEST}, 3600)["east"]
    assert isinstance(reply, Envelope) == returns

    if not returns:
        monkeypatch.setattr(grid_transport, "_RESTART_SECONDS", 3600)
        assert transport.exchange("train", {"east": REQUEST}, 3600)["east"].reason == "is offline"
