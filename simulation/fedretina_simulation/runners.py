"""The two places where a local run's sites can work: this process, or Ray's workers."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from fedretina.data.manifest import Manifest
from fedretina.progress import Progress
from fedretina.runs.folder import Workspace
from fedretina.settings.run import Settings
from fedretina.settings.scoring import Auditing
from fedretina_server.federation import SiteError
from fedretina_simulation.direct_transport import DirectTransport
from fedretina_simulation.events import EngineOrder
from fedretina_simulation.jobs import Job, RobustnessTest
from fedretina_simulation.ray_engine import ray_engine

Work = Settings | RobustnessTest
Runner = Callable[[Work, Mapping[str, Manifest], Workspace, Progress], None]


def in_this_process(
    work: Work, sites: Mapping[str, Manifest], workspace: Workspace, progress: Progress
) -> None:
    job = Job.lay_out(work, sites, workspace)
    with _naming_logs(job):
        job.coordinate(DirectTransport([job.site(n) for n in range(len(sites))]), progress)


@contextmanager
def on_ray(nodes: int, settings: Settings | Auditing) -> Iterator[Runner]:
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
