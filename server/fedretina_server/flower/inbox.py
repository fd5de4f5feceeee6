"""Takes replies from a SuperLink, without waiting for one that is still being uploaded.

A SuperNode announces a reply, and then uploads the objects that it consists of. Flower 1.39's
`HttpGrid.pull_messages` waits for them: if the site dies in between, for three minutes, during
which it hands over no other site's reply, and does not look whether the site is still there.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import cast

from flwr.app import Message
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, ObjectTree
from flwr.proto.runtime_pb2 import PullAppMessagesRequest
from flwr.serverapp import Grid
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.inflatable.inflatable_protobuf_utils import make_pull_object_fn_protobuf
from flwr.supercore.inflatable.inflatable_utils import (
    ObjectPullError,
    ObjectUnavailableError,
    inflate_object_from_contents,
)
from flwr.superlink.grid.http_grid import HttpGrid


class Inbox:
    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        # For each request whose reply is announced: its objects, and those that have arrived.
        self._uploads: dict[str, tuple[ObjectTree, dict[str, bytes]]] = {}

    def take(self, request_ids: Collection[str]) -> dict[str, Message]:
        """The replies that are whole by now, under the ids of their requests."""
        grid = self._grid
        if not isinstance(grid, HttpGrid):
            # A simulation's replies arrive in one piece.
            return {m.metadata.reply_to_message_id: m for m in grid.pull_messages(request_ids)}
        if unannounced := [key for key in request_ids if key not in self._uploads]:
            news = grid._runtime_client.PullMessages(
                PullAppMessagesRequest(message_ids=unannounced)
            )
            for header, tree in zip(news.messages_list, news.message_object_trees, strict=True):
                self._uploads[header.metadata.reply_to_message_id] = tree, {}
        replies = {}
        for key in self._uploads.keys() & request_ids:
            try:
                with suppress(ObjectUnavailableError):
                    replies[key] = _download(grid, *self._uploads[key])
                    del self._uploads[key]
            except ObjectPullError:
                # The SuperLink gave the upload up. Asked again, it says MESSAGE_UNAVAILABLE.
                del self._uploads[key]
        return replies


def _download(grid: HttpGrid, tree: ObjectTree, arrived: dict[str, bytes]) -> Message:
    """Adds to `arrived`, up to the first object that the SuperLink does not have yet."""
    link, run_id = grid._runtime_client, grid.run.run_id
    pull = make_pull_object_fn_protobuf(link.PullObject, grid.node, run_id)
    for part in iterate_object_tree(tree):
        if part.object_id not in arrived:
            arrived[part.object_id] = pull(part.object_id)
    link.ConfirmMessageReceived(
        ConfirmMessageReceivedRequest(
            node=grid.node, run_id=run_id, message_object_id=tree.object_id
        )
    )
    return cast(Message, inflate_object_from_contents(tree.object_id, arrived))
