"""A run on one machine, laid out in a scratch folder where any process can pick it up."""

import uuid
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Self

from fedretina.data.manifest import Manifest
from fedretina.records import Record, pack, unpack
from fedretina.settings.run import Settings
from fedretina.storage import cache_root, write_atomically
from fedretina_client.config import SiteConfig


class Job(Record):
    run_id: str
    settings: Settings
    sites: tuple[str, ...]
    scratch: Path
    folder: Path

    @classmethod
    def lay_out(
        cls, settings: Settings, sites: Mapping[str, Manifest], scratch: Path, folder: Path
    ) -> Self:
        run_id = uuid.uuid4().hex
        job = cls(
            run_id=run_id, settings=settings, sites=tuple(sites), scratch=scratch, folder=folder
        )
        for number, manifest in enumerate(sites.values()):
            write_atomically(job.workspace / str(number) / "manifest", pack(manifest))
        write_atomically(job.workspace / "job.json", job.model_dump_json().encode())
        return job

    @property
    def workspace(self) -> Path:
        return self.scratch / self.run_id

    @property
    def logs(self) -> Path:
        """Outside the scratch folder, which is gone by the time anyone reads about a failure."""
        return cache_root() / "logs" / self.run_id

    def site(self, number: int) -> SiteConfig:
        state = self.workspace / str(number)
        return SiteConfig(
            name=self.sites[number],
            manifest=lambda _: unpack(Manifest, (state / "manifest").read_bytes()),
            state=state,
            log=self.logs / f"{self.sites[number]}.log",
            weights=self.settings.weights,
            device=self.settings.device,
        )


@lru_cache(maxsize=4)
def read_job(scratch: Path, run_id: str) -> Job:
    return Job.model_validate_json((scratch / run_id / "job.json").read_bytes())


def simulated_site(scratch: Path, node_config: Mapping[str, object], run_id: str) -> SiteConfig:
    """A simulated node knows only its number; the job says which site that is."""
    return read_job(scratch, run_id).site(int(str(node_config["partition-id"])))
