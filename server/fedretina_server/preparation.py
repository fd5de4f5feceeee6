"""The start of a training run: every site freezes its images, and says what it has."""

from collections.abc import Mapping

from fedretina.core.errors import DataError, InputError, RunError, WeightsError
from fedretina.core.progress import Progress
from fedretina.encoders.backbone import pretrained
from fedretina.protocol.requests.prepare import Inventory, Prepare
from fedretina.results import warnings
from fedretina.results.folder import Workspace
from fedretina.settings.run import Settings
from fedretina_server.checkpoints import Checkpoints
from fedretina_server.sites import Sites
from fedretina_server.training import Training
from fedretina_server.transport import Transport


def prepare(
    settings: Settings, transport: Transport, workspace: Workspace, progress: Progress
) -> Training:
    backbone = pretrained(settings.model, settings.weights)
    checkpoints = Checkpoints(workspace.checkpoint, settings)
    ledger = checkpoints.open()
    width = backbone.spec.architecture.widths[settings.features]
    sites = Sites(transport, workspace.run_id, settings, settings.classes, width)
    if ledger:
        if any(c.fingerprint != backbone.spec.fingerprint for c in ledger.inventories.values()):
            raise WeightsError("The run began with other weights. Resume it with the same ones.")
        sites.exchanges, sites.absences = ledger.exchanges, ledger.absences

    progress("Preparing the sites", 0, 1)
    request = Prepare(recipe=settings.recipe(), fingerprint=backbone.spec.fingerprint)
    inventories = sites.each(request)
    progress("Preparing the sites", 1, 1)
    if others := [name for name, c in inventories.items() if c.fingerprint != request.fingerprint]:
        raise RunError(f"These sites hold other weights than the coordinator: {', '.join(others)}.")

    if ledger:
        _check_unchanged(ledger.inventories, inventories, settings)
        inventories, sites.names = ledger.inventories, list(ledger.inventories)
    members = ledger.members if ledger else list(inventories)
    counted = settings.replace(clients=len(inventories))
    training = Training(counted, backbone, sites, inventories, members, progress, checkpoints)
    if ledger:
        training.rounds, training.warnings = ledger.rounds, ledger.warnings
        training.planned_rounds = ledger.planned_rounds
        return training

    if len(inventories) < settings.clients:
        training.warn(f"Only {len(inventories)} of {settings.clients} sites took part, by quorum.")
    training.warnings += warnings.about_sites({name: c.notes for name, c in inventories.items()})
    training.check_classes()
    withheld = [name for name, site in inventories.items() if not site.second_moments]
    if withheld and settings.needs.second_moments == "required":
        raise InputError(
            f"--strategy {settings.strategy} needs second moments, and these sites send none: "
            f"{', '.join(withheld)}. Choose exact."
        )
    if not any(c.val.any() for c in inventories.values()):
        training.warn("There are no validation images, so nothing was chosen on data.")
    return training


def _check_unchanged(
    before: Mapping[str, Inventory], now: Mapping[str, Inventory], settings: Settings
) -> None:
    missing = [name for name in before if name not in now]
    if missing and len(before) - len(missing) < (settings.quorum or len(before)):
        raise RunError(f"The run cannot be resumed without {', '.join(missing)}.")
    if changed := [n for n in before if n in now and now[n].manifest != before[n].manifest]:
        raise DataError(
            f"The run cannot be resumed: the images or labels of {', '.join(changed)} have "
            "changed since it began. Restore them or, to start again, give --overwrite without "
            "--resume."
        )
