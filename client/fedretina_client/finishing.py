"""The end of a run at a site: it tests the final model, and keeps it with its own results."""

from fedretina.core.records import Array
from fedretina.learning.head import Head
from fedretina.learning.logistic import fit_alone
from fedretina.learning.model import logits_of
from fedretina.learning.scope import backbone_part
from fedretina.metrics.figures import figures, without_joining
from fedretina.metrics.summary import Summary, summarize
from fedretina.protocol.messages import Finish, Tested
from fedretina.results import model_file, warnings
from fedretina.results.documents import Metrics
from fedretina_client.prepared import open_prepared, read_frozen
from fedretina_client.service import Visit


def score_and_keep(visit: Visit, request: Finish) -> Tested:
    data, card, head = open_prepared(visit.folder), request.card, Head.of(request.parameters)
    tuned, results = backbone_part(request.parameters), visit.site.results
    folder = results / visit.run_id if results else visit.folder
    if tuned or results:
        model_file.write_model(folder, card, data.cache.backbone.tensors() | tuned, head)

    def summary(logits: Array, threshold: float | None) -> Summary:
        labels, seed = data.test.labels, data.recipe.seed
        return summarize(logits, labels, data.test_patients, seed=seed, threshold=threshold)

    if tuned:
        # The route that `predict` takes, so that both give the same figures.
        pictures = [entry.picture for entry in read_frozen(visit.folder).manifest.of_split("test")]
        logits = logits_of(model_file.open_model(folder), pictures, visit.site.device)
    else:
        logits = head.logits(data.test.rows)
    shared, alone = summary(logits, card.threshold), None
    if request.alone and len(data.train) and len(data.test):
        own, threshold = fit_alone(data.train, data.val, data.recipe)
        alone = summary(own.logits(data.test.rows), threshold)

    if results:
        notes = read_frozen(visit.folder).manifest.notes
        Metrics.of_model(
            card,
            [*notes, *warnings.about_test(shared, card.classes)],
            test=figures(shared, card.classes),
            alone=alone and without_joining(shared, alone, card.classes),
        ).write(folder)
    return Tested(shared=shared, alone=alone)
