"""Runs a job with its sites in this process. Pooled training needs nothing more."""

from collections.abc import Mapping, Sequence

from fedretina.progress import Progress
from fedretina.protocol.envelope import Envelope
from fedretina_client.config import SiteConfig
from fedretina_client.training import TRAINING
from fedretina_server.coordinator import coordinate
from fedretina_server.transport import Replies
from fedretina_simulation.jobs import Job


class DirectTransport:
    def __init__(self, sites: Sequence[SiteConfig]) -> None:
        self._sites = {site.name: site for site in sites}

    def wait_for(self, count: int, quorum: int, timeout: float) -> None:
        """The sites are here already."""

    def introduce(self, category: str, request: Envelope, timeout: float) -> Replies:
        return self.exchange(category, dict.fromkeys(self._sites, request), timeout)

    def exchange(self, category: str, requests: Mapping[str, Envelope], timeout: float) -> Replies:
        return {name: TRAINING.reply(self._sites[name], r) for name, r in requests.items()}


def run_in_process(job: Job, progress: Progress) -> None:
    transport = DirectTransport([job.site(number) for number in range(len(job.sites))])
    coordinate(job.settings, transport, job.run_id, job.folder, progress)
