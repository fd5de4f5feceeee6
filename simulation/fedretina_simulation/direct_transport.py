"""Carries messages to sites in this process. Pooled training needs nothing more."""

from collections.abc import Mapping, Sequence

from fedretina.protocol.envelope import Envelope
from fedretina_client.config import SiteConfig
from fedretina_client.roles import reply_to
from fedretina_server.transport import Replies


class DirectTransport:
    def __init__(self, sites: Sequence[SiteConfig]) -> None:
        self._sites = {site.name: site for site in sites}

    def wait_for(self, count: int, quorum: int, timeout: float) -> None:
        """The sites are here already."""

    def introduce(self, category: str, request: Envelope, timeout: float) -> Replies:
        return self.exchange(category, dict.fromkeys(self._sites, request), timeout)

    def exchange(self, category: str, requests: Mapping[str, Envelope], timeout: float) -> Replies:
        return {name: reply_to(self._sites[name], r) for name, r in requests.items()}
