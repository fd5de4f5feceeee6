"""Where a local run's work is done: in this process, or on Ray's workers."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import copy_context
from importlib import import_module
from pathlib import Path

from fedretina.core.machine import usable_memory, workers_that_fit
from fedretina.core.progress import Progress
from fedretina.core.threads import one_thread_each
from fedretina.data.manifest import Manifest
from fedretina.features.cache import FeatureCache, Layer, Sample
from fedretina.protocol.envelope import Envelope, wire_name
from fedretina.protocol.requests.step import Step
from fedretina.results.folder import Workspace
from fedretina.settings.commands import RobustnessSettings
from fedretina.settings.run import Settings
from fedretina_client.answering import reply_to
from fedretina_client.config import SiteConfig
from fedretina_client.held_rows import HELD
from fedretina_server.sites import SiteError
from fedretina_server.transport import Replies
from fedretina_simulation.flower.ray_engine import EngineOrder, ray_engine
from fedretina_simulation.jobs import Job, RobustnessTest

Work = Settings | RobustnessTest
Runner = Callable[[Work, Mapping[str, Manifest], Workspace, Progress], None]

# Sites in this process keep their features in memory, up to one part in so many of it.
_SHARE_FOR_ROWS = 4
# Rough needs in bytes: of Ray with the coordinator, and of a worker without torch and with it.
_RAY, _HEAD_WORKER, _TORCH_WORKER = 10**9, 3 * 10**8, 2 * 10**9


def on_engine(
    nodes: int, settings: Settings | RobustnessSettings
) -> AbstractContextManager[Runner]:
    """The engine that `--engine` names. Both give the same result, bit for bit."""
    return nullcontext(on_local_engine) if settings.engine == "local" else on_ray(nodes, settings)


def in_this_process(
    work: Work, sites: Mapping[str, Manifest], workspace: Workspace, progress: Progress
) -> None:
    """One site after another, each with every core: the way for a single site."""
    job = Job.of(work, sites, workspace)
    with _naming_logs(job), HELD.with_room(usable_memory() // _SHARE_FOR_ROWS):
        job.coordinate(DirectTransport(job.sites_holding(sites.values())), progress)


def on_local_engine(
    work: Work, sites: Mapping[str, Manifest], workspace: Workspace, progress: Progress
) -> None:
    job = Job.of(work, sites, workspace)
    if isinstance(work, Settings) and work.scope == "head":
        workers = min(_workers(work), len(sites))
    else:
        # These sites may run a network for minutes, and Ctrl-C reaches no other thread.
        workers = 1
    if isinstance(work, Settings) and work.scope != "head":
        import_module("torch")  # so that its threads are limited from the first step on
    with _naming_logs(job), HELD.with_room(usable_memory() // _SHARE_FOR_ROWS):
        job.coordinate(LocalTransport(job.sites_holding(sites.values()), workers), progress)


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
                workers=settings.workers if settings.ray_address else _workers(settings),
                ray_address=settings.ray_address,
                device=settings.device,
            )
        ) as run_job,
    ):

        def run(
            work: Work, sites: Mapping[str, Manifest], workspace: Workspace, progress: Progress
        ) -> None:
            job = Job.of(work, sites, workspace)
            with job.published(sites.values()), _naming_logs(job):
                run_job(job, progress)

        yield run


def _workers(settings: Settings | RobustnessSettings) -> int:
    tunes = isinstance(settings, Settings) and settings.scope != "head"
    return settings.workers or workers_that_fit(_TORCH_WORKER if tunes else _HEAD_WORKER, _RAY)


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


class LocalTransport(DirectTransport):
    """Each site computes on a single thread, as it does in a Ray worker."""

    def __init__(self, sites: Sequence[SiteConfig], workers: int) -> None:
        super().__init__(sites)
        self._workers = workers

    def exchange(self, category: str, requests: Mapping[str, Envelope], timeout: float) -> Replies:
        with one_thread_each():
            # Minibatches are too small for NumPy to leave Python's lock for long.
            if self._workers == 1 or all(r.holds == wire_name(Step) for r in requests.values()):
                return super().exchange(category, requests, timeout)
            pool = ThreadPoolExecutor(self._workers)
            try:
                asked = {
                    name: pool.submit(copy_context().run, reply_to, self._sites[name], request)
                    for name, request in requests.items()
                }
                return {name: reply.result() for name, reply in asked.items()}
            finally:
                pool.shutdown(cancel_futures=True)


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
    # Each site checks its own rows as it reads them, and computes again any that are damaged.
    cache.fill(cache.missing(samples, layers, checked=False), settings.device, progress, layers)
