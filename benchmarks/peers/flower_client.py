"""A ClientApp in the quickstart's style: the frozen backbone runs in every epoch."""

from functools import partial

from flower_reply import trained
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from frozen_backbone import Scans, feature_batches
from peer_job import current_job

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    site = int(context.node_config["partition-id"])
    scans = Scans(current_job().training_images(site))
    return trained(message, partial(feature_batches, scans), len(scans), site)
