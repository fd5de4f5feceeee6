"""Where a local run's work is done: in this process, or on Ray's workers."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from fedretina.core.progress import Progress
from fedretina.data.manifest import Manifest
from fedretina.features.cache import FeatureCache, Layer, Sample
from fedretina.protocol.envelope import Envelope
from fedretina.results.folder import Workspace
from fedretina.settings.commands import RobustnessSettings
from fedretina.settings.run import Settings
from fedretina_client.config import SiteConfig
from fedretina_client.site_run import reply_to
from fedretina_server.sites import SiteError
from fedretina_server.transport import Replies
from fedretina_simulation.flower.ray_engine import EngineOrder, ray_engine
from fedretina_simulation.jobs import Job, RobustnessTest

Work = Settings | RobustnessTest
Runner = Callable[[Work, Mapping[str, Manifest], Workspace, Progress], None]


def in_this_process(
    work: Work, sites: Mapping[str, Manifest], workspace: Workspace, progress: Progress
) -> None:
    job = Job.lay_out(work, sites, workspace)
    with _naming_logs(job):
        job.coordinate(DirectTransport([job.site(n) for n in range(len(sites))]), progress)


@contextmanager
def on_ray(nodes: int, settings: Settings | RobustnessSettings) -> Iterator[Runner]:
    """Ray starts in the background, and then serves any number of runs with this many sites."""
    # Ray puts its sockets here, and a socket's path holds 107 bytes at most.
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) < 12 else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="fedretina-", dir=parent) as scratch,
        ray_engine(
            EngineOrder(
                scratch=Path(scratch),
                nodes=nodes,
                workers=settings.workers,
                ray_address=settings.ray_address,
                device=settings.device,
            )
        ) as run_job,
    ):

        def run(
            work: Work, sites: Mapping[str, Manifest], workspace: Workspace, progress: Progress
        ) -> None:
            job = Job.lay_out(work, sites, workspace)
            with job.published(), _naming_logs(job):
                run_job(job, progress)

        yield run


@contextmanager
def _naming_logs(job: Job) -> Iterator[None]:
    try:
        yield
    except SiteError as error:
        raise SiteError(f"{error} The logs are in {job.logs}.") from None


class DirectTransport:
    def __init__(self, sites: Sequence[SiteConfig]) -> None:
        self._sites = {site.name: site for site in sites}

    def wait_for(self, count: int, quorum: int, timeout: float) -> None:
        """The sites are here already."""

    def introduce(self, category: str, request: Envelope, timeout: float) -> Replies:
        return self.exchange(category, dict.fromkeys(self._sites, request), timeout)

    def exchange(self, category: str, requests: Mapping[str, Envelope], timeout: float) -> Replies:
        return {name: reply_to(self._sites[name], r) for name, r in requests.items()}


def fill(
    cache: FeatureCache,
    samples: Sequence[Sample],
    layers: Sequence[Layer],
    settings: Settings | RobustnessSettings,
    workspace: Workspace,
    progress: Progress,
) -> None:
    """Before the sites start, the cache gets every core, and its errors can name files."""
    if settings.ray_address:
        from fedretina_simulation.flower import cluster

        with cluster.connected(
            settings.ray_address, [cache.backbone.path, workspace.root]
        ) as nodes:
            missing = cache.missing(samples, layers)
            cluster.fill_on(nodes, cache, missing, layers, settings.device, progress)
    cache.fill(samples, settings.device, progress, layers)
