"""`simulate` and `train`: whole runs on this machine."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from fedretina.data.manifest import Manifest
from fedretina.features.cache import FeatureCache
from fedretina.inference import logits_of, probabilities_of
from fedretina.models.stored import open_model
from fedretina.models.weights import pretrained
from fedretina.progress import Progress, silent
from fedretina.runs.documents import CONFIG
from fedretina.runs.folder import staged
from fedretina.runs.tables import write_split, write_test_predictions
from fedretina.settings.files import to_toml
from fedretina.settings.run import Settings
from fedretina_server.federation import SiteError
from fedretina_simulation.in_process import run_in_process
from fedretina_simulation.jobs import Job
from fedretina_simulation.ray_engine import Runner, ray_engine
from fedretina_simulation.sites import federated_sites, folder_sites, pooled


def simulate(
    settings: Settings, out: Path, *, overwrite: bool = False, progress: Progress = silent
) -> None:
    """Federated training on Flower's Ray backend."""
    sites = federated_sites(settings)
    with (
        staged(out, overwrite=overwrite) as folder,
        scratch_folder() as scratch,
        ray_engine(scratch, len(sites), settings.workers) as runner,
    ):
        run_locally(runner, settings, sites, scratch, folder, progress)


def train(
    settings: Settings, out: Path, *, overwrite: bool = False, progress: Progress = silent
) -> None:
    """Pooled training: the same coordinator, with one site that holds every image."""
    sites = {"pooled": pooled(folder_sites(settings))}
    with staged(out, overwrite=overwrite) as folder, scratch_folder() as scratch:
        run_locally(run_in_process, as_pooled(settings), sites, scratch, folder, progress)
        (folder / CONFIG).write_text(to_toml(settings), encoding="utf-8")


def as_pooled(settings: Settings) -> Settings:
    """With one site a round is an epoch, and there is no drift for FedProx to hold back."""
    return settings.replace(clients=1, rounds=settings.epochs, local_epochs=1, mu=0.0)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    # Ray puts its sockets here, and a socket's path holds 107 bytes at most.
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) < 12 else "/tmp"
    with tempfile.TemporaryDirectory(prefix="fedretina-", dir=parent) as scratch:
        yield Path(scratch)


def run_locally(
    runner: Runner,
    settings: Settings,
    sites: Mapping[str, Manifest],
    scratch: Path,
    folder: Path,
    progress: Progress,
) -> None:
    # Filled here, the cache gets every core and one import of torch, and errors can name files.
    backbone = pretrained(settings.model, settings.weights)
    pictures = [picture for manifest in sites.values() for picture in manifest.pictures()]
    cache = FeatureCache(backbone, settings.preprocess, settings.precision)
    cache.fill(pictures, settings.device, progress)

    job = Job.lay_out(settings, sites, scratch, folder)
    try:
        runner(job, progress)
    except SiteError as error:
        raise SiteError(f"{error} The logs are in {job.logs}.") from None

    model = open_model(folder)
    tested = [entry for manifest in sites.values() for entry in manifest.of_split("test")]
    logits = logits_of(model, [entry.picture for entry in tested], settings.device, progress)
    write_split(folder, sites, settings.classes)
    write_test_predictions(folder, tested, probabilities_of(logits), model.card)
