"""Fills the cache before a local run's sites start.

Filled here, it gets every core and one import of torch, and errors can name files.
"""

from collections.abc import Sequence

from fedretina.features.cache import FeatureCache, Layer, Sample
from fedretina.progress import Progress
from fedretina.runs.folder import Workspace
from fedretina.settings.run import Settings
from fedretina.settings.scoring import Auditing


def fill(
    cache: FeatureCache,
    samples: Sequence[Sample],
    layers: Sequence[Layer],
    settings: Settings | Auditing,
    workspace: Workspace,
    progress: Progress,
) -> None:
    if settings.ray_address:
        from fedretina_simulation import cluster

        with cluster.connected(
            settings.ray_address, [cache.backbone.path, workspace.root]
        ) as nodes:
            missing = cache.missing(samples, layers)
            cluster.fill_on(nodes, cache, missing, layers, settings.device, progress)
    cache.fill(samples, settings.device, progress, layers)
