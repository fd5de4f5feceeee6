"""What a robustness site does. It scores a model on its images, and has no way to train one."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedretina.core.records import Array
from fedretina.data.manifest import labels_of, patients_of
from fedretina.learning.model import logits_by_view
from fedretina.metrics.summary import Summary, summarize
from fedretina.protocol.messages import Audit, Audited
from fedretina.results import model_file
from fedretina.results.documents import Metrics
from fedretina.results.robustness import shift_figures
from fedretina_client.groups import large_groups
from fedretina_client.service import Service, Visit

ROBUSTNESS = Service()


@ROBUSTNESS.answers(Audit)
def audit(visit: Visit, request: Audit) -> Audited:
    site, card = visit.site, request.card
    manifest = site.unseen(card)
    labels, patients = labels_of(manifest.entries), patients_of(manifest.entries)
    groups, notes = large_groups(
        manifest.entries, request.group_by, max(request.min_group, site.min_patients)
    )
    site.state.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=site.state) as folder:
        model_file.write_model(Path(folder), card, request.backbone, request.head)
        model = model_file.open_model(Path(folder))
        logits = logits_by_view(model, manifest.pictures(), request.views, site.device)

    def summaries(views: Sequence[int], rows: Array) -> tuple[Summary, ...]:
        scored = labels[rows], patients[rows]
        return tuple(
            summarize(logits[view][rows], *scored, seed=request.seed, threshold=card.threshold)
            for view in views
        )

    reply = Audited(
        views=summaries(range(len(logits)), np.arange(len(labels))),
        groups={name: summaries(request.group_views, rows) for name, rows in groups.items()},
        synthetic=any(picture.synthetic for picture in manifest.pictures()),
        notes=(*manifest.notes, *notes),
    )
    if site.results:
        results = shift_figures(request.views, reply.views, card.classes)
        Metrics.of_model(
            card, reply.notes, synthetic=reply.synthetic, test=results["shifts"]["clean"], **results
        ).write(site.results / visit.run_id)
    return reply
