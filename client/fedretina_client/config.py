"""What a site decides for itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from fedretina.data.dataset import read_manifest
from fedretina.data.manifest import Manifest
from fedretina.settings.fields import Device, LocalPath, Whole, matching, validated
from fedretina.settings.files import by_field
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import DEPLOYED_MIN_PATIENTS, Splitting
from fedretina.storage import cache_root

SiteName = Annotated[
    str, matching(r"\w[\w .-]{0,63}", "use up to 64 letters, digits, spaces, dots and hyphens")
]


@dataclass(frozen=True)
class SiteConfig:
    name: str
    manifest: Callable[[Splitting], Manifest]
    # Holds a folder for each run, since a SuperNode starts a new process for every message.
    state: Path
    log: Path
    weights: Path | None = None
    device: str = "auto"
    # A class with fewer training patients than this is in no training reply.
    min_patients: int = 0
    second_moments: bool = True
    # Where the site keeps each run's final model and its own results, if it wants them.
    results: Path | None = None


class NodeSettings(Reading):
    site: SiteName
    data: LocalPath
    weights: LocalPath | None = None
    device: Device = "auto"
    min_patients: Whole = DEPLOYED_MIN_PATIENTS
    second_moments: bool = True


def from_node_config(node_config: Mapping[str, object]) -> SiteConfig:
    values = by_field(node_config, "--node-config")
    node = validated(NodeSettings, values, lambda key: f"In --node-config, {key.replace('_', '-')}")
    state = cache_root() / "sites" / node.site
    return SiteConfig(
        name=node.site,
        manifest=partial(read_manifest, node.data, node),
        state=state,
        log=state / "site.log",
        weights=node.weights,
        device=node.device,
        min_patients=node.min_patients,
        second_moments=node.second_moments,
        results=state / "results",
    )
