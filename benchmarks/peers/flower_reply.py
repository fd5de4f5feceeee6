"""From a train message to its reply, for both Flower ClientApps."""

from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from local_training import Batches, train_head


def trained(message: Message, batches: Batches, count: int, site: int) -> Message:
    shared = message.content["arrays"].to_torch_state_dict()
    number = message.content["config"]["server-round"]
    head, loss = train_head(shared, batches, count, number, site)
    metrics = MetricRecord({"train_loss": loss, "num-examples": count})
    return Message(RecordDict({"arrays": ArrayRecord(head), "metrics": metrics}), reply_to=message)
