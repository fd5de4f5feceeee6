"""The site as a Flower ClientApp."""

import logging
from collections.abc import Callable, Mapping

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from fedretina.protocol.envelope import Envelope
from fedretina.protocol.failures import Failure
from fedretina_client.config import SiteConfig, from_node_config
from fedretina_client.roles import reply_to

# Finds a node's site, given its node config and the id of the run.
SiteResolver = Callable[[Mapping[str, object], str], SiteConfig]


def make_client_app(resolve: SiteResolver) -> ClientApp:
    app = ClientApp()

    def answer(message: Message, context: Context) -> Message:
        request = _envelope(message.content)
        try:
            reply = reply_to(resolve(context.node_config, request.run_id), request)
        except Exception as error:
            # Flower would pass the error's text on, and with it the site's paths.
            logging.getLogger("flwr").error("fedretina cannot serve this node: %s", error)
            name = str(context.node_config.get("site", ""))
            reply = Envelope.around(Failure.of(error), request.run_id, name)
        return Message(_content(reply), reply_to=message)

    app.query()(answer)
    app.train()(answer)
    app.evaluate()(answer)
    return app


def _envelope(content: RecordDict) -> Envelope:
    payload = content.array_records["payload"]["bytes"].data
    return Envelope.model_validate({**content.config_records["envelope"], "payload": payload})


def _content(envelope: Envelope) -> RecordDict:
    payload = Array("uint8", (len(envelope.payload),), "safetensors", envelope.payload)
    header = ConfigRecord(envelope.model_dump(exclude={"payload"}))
    return RecordDict({"envelope": header, "payload": ArrayRecord({"bytes": payload})})


app = make_client_app(lambda node_config, _: from_node_config(node_config))
