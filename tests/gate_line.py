"""A coordinator in this process, and one deployed site behind its gate."""

import json
import uuid

from fedretina.core.progress import silent
from fedretina.protocol.envelope import Envelope
from fedretina.protocol.failures import Failure
from fedretina.protocol.requests.prepare import Prepare
from fedretina.results.folder import resumable
from fedretina.settings.run import compose
from fedretina_client.deployment.gate import Gate
from fedretina_server.coordinator import coordinate


class Line:
    """A coordinator's end of one run at one site, which keeps all that it is sent."""

    def __init__(self, site):
        self.site, self.gate, self.run_id = site, Gate(site, print), uuid.uuid4().hex
        self.received = []

    def ask(self, request):
        """The rule that refused the request, another failure's code, or None."""
        reply = self.gate.reply(Envelope.around(request, self.run_id))
        if reply.holds != "Failure":
            return None
        return reply.open(Failure).rule or reply.open(Failure).code

    def prepare(self, backbone, **options):
        recipe = compose(options).recipe()
        return self.ask(Prepare(recipe=recipe, fingerprint=backbone.spec.fingerprint))

    def audit(self):
        return [json.loads(line) for line in self.site.audit_log.read_text().splitlines()]

    def train(self, out, **options):
        with resumable(out) as workspace:
            coordinate(compose({"clients": 1, "rounds": 1, **options}), self, workspace, silent)

    def wait_for(self, count, quorum, timeout):
        pass

    def introduce(self, category, request, timeout):
        return self.exchange(category, {"west": request}, timeout)

    def exchange(self, category, requests, timeout):
        self.received.append(self.gate.reply(requests["west"]))
        return {"west": self.received[-1]}
