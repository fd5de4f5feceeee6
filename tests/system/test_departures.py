"""A site leaves at each moment of an exchange, on a real SuperLink.

The sites are Flower's own connections, worked by a script. The script takes one step each time
that the coordinator pauses, and a pause lasts no real time, so every run takes the same course.
"""

from contextlib import ExitStack
from functools import partial
from itertools import islice
from types import SimpleNamespace

import grpc
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.client.grpc_rere_client.connection import grpc_request_response
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.retry import RetryInvoker, constant

from deployed import Deployment
from fedretina.protocol.envelope import Envelope
from fedretina_server.flower import grid_transport
from fedretina_server.flower.hosting import hosted_grid
from fedretina_server.transport import Undelivered

REQUEST = Envelope(run_id="ab" * 16, holds="Step", payload=b"weights")
WENT_OFFLINE = Undelivered("went offline")
# How many of the steps in `Site.step_by_step` a site has taken when it leaves.
MOMENTS = {"before the request": 0, "at work": 1, "reply announced": 2, "reply half sent": 3}


class Site(ExitStack):
    def __init__(self, federation, name):
        super().__init__()
        self.folder, self.requests = federation.site(name), []
        self.reply = REQUEST.replace(site=name, payload=f"the sums of {name}".encode())
        self.connect()

    def connect(self):
        kit, key = self.folder.kit(), self.folder.key()
        connection = grpc_request_response(
            kit.address,
            insecure=False,
            retry_invoker=RetryInvoker(partial(constant, 0), grpc.RpcError, 1, None),
            root_certificates=kit.authority.encode(),
            authentication_keys=(key, key.public_key()),
        )
        self.node_id, self.receive, self.announce, *_, self.push, self.discard = self.enter_context(
            connection
        )

    def restart(self):
        self.close()
        self.connect()

    def step_by_step(self):
        while received := self.receive():
            request, _ = received
            self.requests.append(request.metadata.message_type)
        yield
        pieces = {key: ConfigRecord(piece) for key, piece in self.reply.pieces().items()}
        reply = Message(RecordDict(pieces), reply_to=request)
        vars(reply.metadata).update(_src_node_id=self.node_id)
        vars(reply.metadata).update(_message_id=reply.object_id)
        self.upload = request.metadata.run_id, reply.object_id
        wanted, session = self.announce(reply, get_object_tree(reply), 0)
        for key, part in get_all_nested_objects(reply).items():
            if key in wanted:
                yield
                self.push(request.metadata.run_id, session, key, part.deflate())

    def beginning(self, steps):
        return islice(self.step_by_step(), steps)

    def answering(self):
        yield list(self.step_by_step())


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("deployed")) as federation:
        for name in ("east", "west"):
            federation.init_site(name, tmp_path_factory.mktemp(name))
        federation.up()
        yield federation


@pytest.fixture
def west(federation):
    with Site(federation, "west") as site:
        yield site


@pytest.fixture
def exchange(federation, west, monkeypatch):
    """Asks both sites while `west` follows a script; gives what came of `west`."""
    with Site(federation, "east") as east, hosted_grid(federation.folder) as grid:
        transport = grid_transport.GridTransport(grid)

        def run(script, category="train"):
            clock, answering = SimpleNamespace(now=0.0), east.answering()

            def pause(_):
                clock.now += 1.5
                next(script, None)
                next(answering, None)

            fake = SimpleNamespace(monotonic=lambda: clock.now, sleep=pause)
            monkeypatch.setattr(grid_transport, "time", fake)
            replies = transport.exchange(category, {"east": REQUEST, "west": REQUEST}, 60)
            assert replies["east"] == east.reply
            return replies["west"]

        yield run


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_site_that_stays_away_is_missed_and_later_gets_no_stale_request(exchange, west, moment):
    def script():
        yield from west.beginning(MOMENTS[moment])
        west.close()

    assert exchange(script()) == WENT_OFFLINE
    west.connect()
    west.requests.clear()
    assert exchange(west.answering(), "evaluate") == west.reply
    assert west.requests == ["evaluate"]


@pytest.mark.parametrize("looks_away", [0, 3])
@pytest.mark.parametrize("moment", MOMENTS)
def test_a_site_that_returns_is_asked_again(exchange, west, moment, looks_away):
    def script():
        yield from west.beginning(MOMENTS[moment])
        west.close()
        yield from range(looks_away)
        west.connect()
        yield
        yield from west.answering()

    assert exchange(script()) == west.reply


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_site_that_restarts_a_second_time_is_missed_before_the_deadline(exchange, west, moment):
    def script():
        for _ in range(2):
            yield from west.beginning(MOMENTS[moment])
            yield west.restart()

    assert exchange(script()) == WENT_OFFLINE


@pytest.mark.parametrize("seen", [False, True])
@pytest.mark.parametrize("failures", [1, 2])
def test_an_upload_that_the_superlink_drops_is_asked_for_once_more(exchange, west, failures, seen):
    def script():
        for _ in range(failures):
            list(west.beginning(MOMENTS["reply half sent"]))
            if seen:
                yield
            # What the SuperLink does after three minutes without an object.
            west.discard(*west.upload)
            yield from range(2)
        if failures == 1:
            yield from west.answering()

    assert exchange(script()) == (west.reply if failures == 1 else WENT_OFFLINE)
    assert west.requests == ["train", "train"]


def test_an_upload_that_stalls_ends_at_the_deadline(exchange, west):
    script = west.beginning(MOMENTS["reply half sent"])
    assert exchange(script) == Undelivered("gave no reply within 60 s")


def test_a_long_reply_is_put_together_from_many_looks(exchange, west):
    west.reply = west.reply.replace(payload=bytes(range(251)) * 40_000)
    assert len(west.reply.pieces()) == 3
    assert exchange(west.step_by_step()) == west.reply
    assert west.requests == ["train"]
