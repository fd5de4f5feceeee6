"""The one way into a deployed site: record the request, apply the policy, record the reply."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fedretina.core.progress import Notify
from fedretina.protocol import messages
from fedretina.protocol.envelope import Envelope
from fedretina.protocol.failures import Failure, RefusedError
from fedretina.settings.policy import Policy
from fedretina_client.config import NodeSettings, SiteConfig, from_node_config
from fedretina_client.deployment.audit_log import record
from fedretina_client.deployment.folder import SiteFolder
from fedretina_client.deployment.rules import check_request
from fedretina_client.roles import reply_to
from fedretina_client.service import log_failure, open_request

_KINDS = (
    *(messages.Prepare, messages.Describe, messages.Probe, messages.Step),
    *(messages.Validate, messages.Finish, messages.Audit),
)


def site_config(folder: SiteFolder, policy: Policy, model: str) -> SiteConfig:
    shared = policy.model_dump(include=set(NodeSettings.model_fields), exclude_none=True)
    site = from_node_config({**shared, "site": policy.name})
    return replace(site, weights=policy.weights_of(model), log=folder.log, results=folder.results)


@dataclass(frozen=True)
class Gate:
    folder: SiteFolder
    tell: Notify

    def reply(self, envelope: Envelope) -> Envelope:
        run = envelope.run_id
        try:
            reply = self._answer(envelope)
        except Exception as error:
            log_failure(self.folder.log, run, error)
            if isinstance(error, RefusedError):
                self._record("refusal", run=run, rule=error.rule, reason=str(error))
            reply = Envelope.around(Failure.of(error), run)
        failure = reply.open(Failure) if reply.holds == Failure.__name__ else None
        self._record(
            "reply",
            run=run,
            kind=reply.holds,
            bytes=len(reply.payload),
            sha256=hashlib.sha256(reply.payload).hexdigest(),
            **(failure.model_dump(exclude_none=True) if failure else {}),
        )
        if failure:
            self.tell(f"Run {run} got {failure}. See {self.folder.log}.")
        elif reply.holds == messages.Census.__name__:
            self.tell(f"Training in run {run}.")
        elif reply.holds in (messages.Tested.__name__, messages.Audited.__name__):
            self.tell(f"This site's results are in {self.folder.results / run}.")
        return reply

    def turn_away(self, error: Exception) -> None:
        """For what is no request of fedretina's at all."""
        self._record("refusal", reason=f"Not a fedretina request: {str(error)[:200]}")
        self.tell("Refused a message that is not a fedretina request.")

    def _answer(self, envelope: Envelope) -> Envelope:
        request = None
        try:
            request = open_request(envelope, _KINDS)
        finally:
            about = {"run": envelope.run_id, "kind": envelope.holds[:64]}
            self._record("request", **about, bytes=len(envelope.payload), **_particulars(request))
        policy = self.folder.policy()
        preparing = isinstance(request, messages.Prepare) and request.recipe.model
        site = site_config(self.folder, policy, preparing or policy.models[0])
        check_request(policy, site.state / envelope.run_id, request)
        _count_request(site.state / envelope.run_id, policy.max_requests)
        return reply_to(site, envelope)

    def _record(self, event: str, **facts: object) -> None:
        record(self.folder.audit_log, event, **facts)


def _particulars(request: messages.Request[Any] | None) -> dict[str, object]:
    match request:
        case messages.Prepare(recipe=recipe):
            return {"recipe": recipe.model_dump(mode="json")}
        case messages.Describe(class_weights=weights):
            return {"second_moments": weights is not None}
        case messages.Probe(heads=heads, slopes=slopes):
            return {"heads": len(heads), "gradients": slopes}
        case messages.Step(round=number, plan=plan):
            return {"round": number, "trains": plan is not None}
        case messages.Audit(card=card, views=views, group_by=column):
            model = {"name": card.backbone.architecture.name, "hash": card.backbone.fingerprint}
            return {"task": card.task, "model": model, "views": len(views), "group_by": column}
    return {}


def _count_request(run_folder: Path, limit: int) -> None:
    """A byte for each, on disk, so that a restart does not reset the count."""
    run_folder.mkdir(parents=True, exist_ok=True)
    with (run_folder / "requests").open("ab") as tally:
        if tally.tell() >= limit:
            raise RefusedError("max-requests", f"The run has had its {limit} requests.")
        tally.write(b".")
