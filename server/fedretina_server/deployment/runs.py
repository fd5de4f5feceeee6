"""`federation run`: a training run or a robustness test on the federation's sites."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedretina.enrolment.fields import Role
from fedretina.errors import InputError
from fedretina.models.stored import open_model
from fedretina.progress import Progress
from fedretina.report import write_report
from fedretina.runs.folder import resumable
from fedretina.settings.attendance import Attendance
from fedretina.settings.fields import validated
from fedretina.settings.scoring import Auditing
from fedretina_server.audit import audit, audit_views
from fedretina_server.bundle import deployed_settings
from fedretina_server.coordinator import coordinate
from fedretina_server.deployment.control import node_key
from fedretina_server.deployment.folder import FederationFolder
from fedretina_server.deployment.hosting import hosted_grid
from fedretina_server.grid_transport import GridTransport

# Each site's name, and its public key.
Roster = Mapping[str, bytes]


def roster_of(folder: FederationFolder, role: Role, listed: str | None) -> Roster:
    """The named sites or, without names, all that have the role."""
    names = listed.split(",") if listed is not None else []
    cards = [folder.site(name) for name in names] or folder.sites().values()
    if others := [card.name for card in cards if names and card.role != role]:
        raise InputError(f"--sites names {', '.join(others)}, whose role is not {role}.")
    if not (roster := {card.name: node_key(card) for card in cards if card.role == role}):
        raise InputError(
            f"The federation has no {role} site. Have one run `fedretina site init --role {role}`, "
            "and admit it with `fedretina federation add-site`."
        )
    return roster


def train(
    folder: FederationFolder,
    roster: Roster,
    options: Mapping[str, Any],
    out: Path,
    *,
    preset: str | None,
    config: Path | None,
    overwrite: bool,
    resume: bool,
    progress: Progress,
) -> None:
    settings = deployed_settings({**options, "clients": len(roster)}, preset, config)
    with (
        _transport(folder, roster, settings, progress) as transport,
        resumable(out, overwrite=overwrite, resume=resume) as workspace,
    ):
        coordinate(settings, transport, workspace, progress)
    write_report(out)


def robustness(
    folder: FederationFolder,
    roster: Roster,
    options: Mapping[str, Any],
    run: Path,
    out: Path,
    *,
    overwrite: bool,
    progress: Progress,
) -> None:
    settings = validated(Auditing, {**options, "clients": len(roster)})
    audit_views(open_model(run).card, settings)
    with (
        _transport(folder, roster, settings, progress) as transport,
        resumable(out, overwrite=overwrite) as workspace,
    ):
        audit(run, settings, transport, workspace, progress)
    write_report(out)


@contextmanager
def _transport(
    folder: FederationFolder, roster: Roster, attendance: Attendance, progress: Progress
) -> Iterator[GridTransport]:
    if (attendance.quorum or 0) > len(roster):
        raise InputError(
            f"--quorum cannot be {attendance.quorum}: the run has {len(roster)} sites."
        )
    with hosted_grid(folder) as grid:
        yield GridTransport(grid, roster, progress)
