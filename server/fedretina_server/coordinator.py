"""One training run from start to end: prepare, fit, test, and write the result."""

from importlib.metadata import version
from pathlib import Path

from fedretina.errors import DataError, RunError
from fedretina.learning.head import Head
from fedretina.metrics.figures import Json, figures, point_figures
from fedretina.metrics.ranking import youden_threshold
from fedretina.models import stored
from fedretina.models.weights import pretrained
from fedretina.progress import Progress
from fedretina.protocol.messages import Finish, Prepare, Tested
from fedretina.runs import documents, warnings
from fedretina.settings.files import to_toml
from fedretina.settings.run import Settings
from fedretina_server.federation import Federation, total
from fedretina_server.strategies.registry import strategy_named
from fedretina_server.training import Fitted, Training
from fedretina_server.transport import Transport


def coordinate(
    settings: Settings, transport: Transport, run_id: str, folder: Path, progress: Progress
) -> None:
    strategy = strategy_named(settings.strategy)
    training = _prepare(settings, transport, run_id, progress)
    fitted = strategy.fit(training)
    binary = len(settings.classes) == 2
    threshold = youden_threshold(fitted.validation.by_class[1]) if binary else None
    tested = training.sites.ask_all(
        Finish(parameters=fitted.parameters, scaling=fitted.scaling, threshold=threshold)
    )
    card = _write_model(folder, training, fitted, threshold)
    (folder / documents.CONFIG).write_text(to_toml(training.settings), encoding="utf-8")
    documents.write_rounds(folder, training.rounds)
    documents.write_metrics(folder, _metrics(training, fitted, card, tested))


def _prepare(settings: Settings, transport: Transport, run_id: str, progress: Progress) -> Training:
    backbone = pretrained(settings.model, settings.weights)
    progress("Preparing the sites", 0, 1)
    transport.wait_for(settings.clients, settings.clients, settings.join_timeout)
    sites = Federation(transport, run_id, settings.reply_timeout)
    request = Prepare(recipe=settings.recipe(), fingerprint=backbone.spec.fingerprint)
    census = sites.introduce(request, settings.prepare_timeout)
    progress("Preparing the sites", 1, 1)
    if others := [name for name, c in census.items() if c.fingerprint != request.fingerprint]:
        raise RunError(f"These sites hold other weights than the coordinator: {', '.join(others)}.")

    training = Training(settings.replace(clients=len(census)), backbone, sites, census, progress)
    training.warnings += warnings.about_sites({name: c.notes for name, c in census.items()})
    counts = dict(zip(settings.classes, training.class_counts, strict=True))
    absent = [name for name, count in counts.items() if not count]
    if len(counts) - len(absent) < 2:
        raise DataError(
            f"Training needs images of two classes or more, and there are none of "
            f"{', '.join(absent)}. Add images, or sites that have them."
        )
    if absent:
        training.warnings.append(f"No site has training images of {', '.join(absent)}.")
    if not any(c.val.any() for c in census.values()):
        training.warnings.append("There are no validation images, so nothing was chosen on data.")
    return training


def _write_model(
    folder: Path, training: Training, fitted: Fitted, threshold: float | None
) -> stored.ModelCard:
    settings = training.settings
    card = stored.ModelCard(
        run_id=training.sites.run_id,
        task=settings.task,
        classes=settings.classes,
        preprocess=settings.preprocess,
        precision=settings.precision,
        features=settings.features,
        backbone=training.backbone.spec,
        threshold=threshold,
        synthetic=any(census.synthetic for census in training.census.values()),
    )
    head = fitted.scaling.fold(Head.of(fitted.parameters))
    content = stored.model_bytes(card, training.backbone.tensors(), head)
    (folder / stored.FILE_NAME).write_bytes(content)
    return card


def _metrics(
    training: Training, fitted: Fitted, card: stored.ModelCard, tested: dict[str, Tested]
) -> Json:
    classes = card.classes
    test = total(reply.shared for reply in tested.values())

    def site(name: str) -> Json:
        census = training.census[name]
        counts = {"train": census.train, "val": census.val, "test": census.test}
        return figures(tested[name].shared, classes) | {
            "images": {k: dict(zip(classes, v.tolist(), strict=True)) for k, v in counts.items()}
        }

    return {
        "fedretina": version("fedretina"),
        "run_id": card.run_id,
        "classes": classes,
        "synthetic": card.synthetic,
        "warnings": [warnings.SYNTHETIC] * card.synthetic
        + training.warnings
        + warnings.about_test(test.observed, classes),
        "exchanges": training.sites.exchanges,
        "backbone": training.backbone.spec.fingerprint,
        "chosen": fitted.chosen,
        "threshold": card.threshold,
        "validation": point_figures(fitted.validation, classes),
        "test": figures(test, classes),
        "sites": {name: site(name) for name in tested},
    }
