"""A site has one role, and answers only that role's requests."""

from fedretina.protocol.envelope import Envelope
from fedretina_client.config import SiteConfig
from fedretina_client.robustness import ROBUSTNESS
from fedretina_client.training import TRAINING

_SERVICES = {"training": TRAINING, "robustness": ROBUSTNESS}


def reply_to(site: SiteConfig, request: Envelope) -> Envelope:
    return _SERVICES[site.role].reply(site, request)
