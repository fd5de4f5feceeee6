"""What `fedretina_client/flower/` takes for granted of Flower. tests/system has it at work."""

import inspect
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL
from flwr.proto.fleet_pb2 import ActivateNodeRequest
from flwr.server.superlink.fleet.grpc_rere import node_auth_server_interceptor as authentication
from flwr.server.superlink.fleet.message_handler import message_handler as fleet
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.inflatable.inflatable_utils import pull_objects
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.superlink.federation import NoOpFederationManager
from flwr.supernode import start_client_internal as main_loop
from flwr.supernode.cli import flower_supernode

from fedretina_client.flower import contact, executor, supernode
from source_facts import attributes, calls


def test_the_main_loop_only_sleeps_through_its_time_3_s_when_idle_and_less_for_a_reply():
    assert attributes(main_loop, "time") == {"sleep"}
    assert main_loop.time.__name__ == "time"
    idle = f"time.sleep({supernode._FLOWERS_IDLE_SLEEP})"
    assert calls(main_loop.start_client_internal, "time.") == [idle]
    assert calls(main_loop._push_messages, "time.") == ["time.sleep(0.5)"] * 2
    assert len(calls(main_loop, "time.")) == 3


def test_the_main_loop_pulls_a_request_with_a_first_wait_that_can_be_shortened():
    assert main_loop.pull_objects is pull_objects
    [call] = calls(main_loop, "pull_objects(")
    assert "initial_backoff" not in call
    assert inspect.signature(pull_objects).parameters["initial_backoff"].default == 1


def test_the_command_runs_that_main_loop():
    assert flower_supernode.__globals__["start_client_internal"] is main_loop.start_client_internal
    assert len(calls(flower_supernode, "start_client_internal(")) == 1


def test_the_main_loop_logs_the_nodes_id():
    assert calls(main_loop, "log(INFO, 'SuperNode ID") == ["log(INFO, 'SuperNode ID: %s', node_id)"]
    assert contact.JOINED_LINE.search(b"INFO : SuperNode ID: 42")[1] == b"42"


def test_the_supernode_closes_an_idle_connection_after_5_s():
    [config] = calls(inspect.getmodule(flower_supernode), "uvicorn.Config(")
    assert "timeout_keep_alive" not in config
    assert inspect.signature(uvicorn.Config).parameters["timeout_keep_alive"].default == 5


def test_the_executor_shows_a_tasks_token_as_flowers_own_does():
    def headers(interceptor):
        context = SimpleNamespace(request=httpx.Request("POST", "http://127.0.0.1"))
        interceptor.intercept(context, lambda _: httpx.Response(200))
        return dict(context.request.headers)

    ours = executor._CurrentToken()
    ours.value = "secret"
    assert headers(ours) == headers(RuntimeTokenHttpInterceptor("secret"))


def test_a_task_outlives_a_missed_heartbeat():
    assert 2 * executor._HEARTBEAT_SECONDS < HEARTBEAT_DEFAULT_INTERVAL


def test_activation_without_a_heartbeat_tells_known_keys_from_others_and_changes_nothing():
    superlink = InMemoryLinkState(NoOpFederationManager(), ObjectStoreFactory().store())
    superlink.create_node("owner", "owner", b"known", 30)
    with pytest.raises(ValueError, match="No SuperNode found"):
        fleet.activate_node(ActivateNodeRequest(public_key=b"other"), superlink)
    with pytest.raises(fleet.InvalidHeartbeatIntervalError):
        fleet.activate_node(ActivateNodeRequest(public_key=b"known"), superlink)
    assert [node.status for node in superlink.get_node_info()] == ["registered"]


def test_a_clock_may_be_5_seconds_ahead_or_5_minutes_behind():
    assert (authentication.MIN_TIMESTAMP_DIFF, authentication.MAX_TIMESTAMP_DIFF) == (-5, 305)
    assert calls(authentication, "_unary_unary_rpc_terminator('Invalid timestamp')")
