"""What `fedretina_server/flower/` takes for granted of Flower. tests/system has it at work."""

import httpx
import pytest
from flwr.app import Message, RecordDict
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, ErrorCode, Status
from flwr.proto import runtime_pb2
from flwr.proto.node_pb2 import NodeInfo
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.interceptors import SuperExecAuthHttpInterceptor
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.grid.http_grid import HttpGrid

from fedretina_server.flower import control, hosting
from source_facts import attributes, calls


def client_with(answer, *interceptors):
    """A client whose `_client` is replaced, and the requests that it then sends."""
    sent = []

    def respond(request):
        sent.append(request)
        return httpx.Response(200, content=answer.SerializeToString())

    client = RuntimeHttpClient("http://127.0.0.1", interceptors=interceptors)
    client.close()
    client._client = httpx.Client(transport=httpx.MockTransport(respond))
    return client, sent


@pytest.fixture
def superlink():
    return InMemoryLinkState(NoOpFederationManager(), ObjectStoreFactory().store())


def test_a_grid_and_its_client_each_send_through_the_one_put_in_their_place():
    grid = HttpGrid(token="unused")
    grid._client, sent = client_with(runtime_pb2.GetNodesResponse(nodes=[NodeInfo(name="east")]))
    assert grid._runtime_client is grid._client
    assert [node.name for node in grid.get_nodes()] == ["east"]
    assert len(sent) == 1


def test_acquiring_a_task_is_signed_under_the_name_that_we_give():
    def headers(*protected):
        signing = SuperExecAuthHttpInterceptor(master_secret=b"s" * 32, protected_methods=protected)
        client, sent = client_with(runtime_pb2.AcquireTaskResponse(), signing)
        client.AcquireTask(runtime_pb2.AcquireTaskRequest())
        return set(sent[0].headers)

    assert headers("/flwr.proto.Runtime/AcquireTask") > headers()


def test_a_message_takes_its_run_and_sender_from_the_task_identity(monkeypatch):
    for field in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, field, 1)
    TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 5, 6, 7
    about = Message(RecordDict(), 2, "query").metadata
    assert (about.src_task_id, about.run_id, about.src_node_id) == (5, 6, 7)


def test_the_inbox_takes_every_step_that_flowers_own_pull_takes():
    steps = {"PullMessages", "PullObject", "ConfirmMessageReceived"}
    assert attributes(HttpGrid.pull_messages, "self._runtime_client") == steps
    # Without this wait, the inbox could go.
    [wait] = calls(HttpGrid.pull_messages, "pull_objects(")
    assert "max_t" not in wait


def test_a_request_that_the_superlink_has_forgotten_is_reported_unavailable(superlink):
    [reply] = superlink.get_message_res({"forgotten"}, run_id=1)
    assert reply.metadata.reply_to_message_id == "forgotten"
    assert reply.error.code == ErrorCode.MESSAGE_UNAVAILABLE


def test_a_nodes_states_and_a_removed_key_that_is_never_taken_again(superlink):
    node_id = superlink.create_node("owner", "owner", b"key", 30)

    def node():
        return superlink.get_node_info(node_ids=[node_id])[0]

    assert control.state_of(node()) == "offline"
    superlink.activate_node(node_id, 30)
    assert control.state_of(node()) == "online"
    superlink.delete_node("owner", node_id)
    assert control._accepted([node()]) == []
    with pytest.raises(ValueError, match="already in use"):
        superlink.create_node("owner", "owner", b"key", 30)


def test_a_run_ends_as_finished_and_outlives_a_missed_heartbeat():
    assert Status.FINISHED == "finished"
    assert 2 * hosting._HEARTBEAT_SECONDS < HEARTBEAT_DEFAULT_INTERVAL
