"""What a training site does for each request."""

from typing import TYPE_CHECKING

import numpy as np

from fedretina.core.errors import OtherWeightsError
from fedretina.core.records import Tensors
from fedretina.core.seeding import generator
from fedretina.data.manifest import SPLITS, labels_of
from fedretina.encoders.backbone import pretrained
from fedretina.learning.head import Scaling
from fedretina.learning.local import HeadLearner, train_locally
from fedretina.learning.moments import Moments, moments_of
from fedretina.learning.probing import Probed, probe
from fedretina.learning.temperature import LossGrid
from fedretina.metrics.summary import tally
from fedretina.protocol.failures import BadRequestError
from fedretina.protocol.messages import (
    Census,
    Describe,
    Finish,
    Prepare,
    Probe,
    Step,
    Stepped,
    Tested,
    Validate,
    Validated,
)
from fedretina_client import memories
from fedretina_client.finishing import score_and_keep
from fedretina_client.prepared import (
    Frozen,
    fill_cache_apart,
    manifest_hash,
    open_prepared,
    release_rows,
    without_rare_classes,
)
from fedretina_client.service import Service, Visit

if TYPE_CHECKING:
    from fedretina.learning.network_learner import NetworkLearner

TRAINING = Service()


@TRAINING.answers(Prepare)
def prepare(visit: Visit, request: Prepare) -> Census:
    site, recipe = visit.site, request.recipe
    backbone = pretrained(recipe.model, site.weights, download=False)
    if backbone.spec.fingerprint != request.fingerprint:
        raise OtherWeightsError(
            f"This site's weights for {recipe.model} have the hash {backbone.spec.fingerprint}, "
            f"and the coordinator's {request.fingerprint}. Use the coordinator's file."
        )
    minimum = max(site.min_patients, recipe.min_patients)
    manifest = without_rare_classes(site.manifest(recipe), recipe.classes, minimum)
    fill_cache_apart(backbone, recipe, manifest, site.device)
    second_moments = site.second_moments and recipe.second_moments
    Frozen(
        recipe=recipe,
        backbone_path=str(backbone.path),
        manifest=manifest,
        second_moments=second_moments,
    ).save(visit.folder)
    open_prepared(visit.folder)  # Gathers the rows, under this request's longer deadline.
    train, val, test = (
        np.bincount(labels_of(manifest.of_split(split)), minlength=len(recipe.classes))
        for split in SPLITS
    )
    return Census(
        fingerprint=backbone.spec.fingerprint,
        manifest=manifest_hash(manifest, visit.run_id),
        train=train,
        val=val,
        test=test,
        second_moments=second_moments,
        synthetic=any(picture.synthetic for picture in manifest.pictures()),
        notes=manifest.notes,
    )


@TRAINING.answers(Describe)
def describe(visit: Visit, request: Describe) -> Moments:
    data = open_prepared(visit.folder)
    if request.class_weights is not None and not data.second_moments:
        raise BadRequestError("This site sends no second moments, and told the coordinator so.")
    return moments_of(data.train, request.class_weights)


@TRAINING.answers(Probe)
def probe_heads(visit: Visit, request: Probe) -> Probed:
    data = open_prepared(visit.folder)
    train = data.train if request.slopes else None
    return probe(request.heads, train, data.val, request.class_weights)


@TRAINING.answers(Step)
def step(visit: Visit, request: Step) -> Stepped:
    data, plan = open_prepared(visit.folder), request.plan
    learner = _learner(visit, request.parameters, request.scaling)
    val = data.val
    validation = tally(learner.logits(val), val.labels)
    if plan is None:
        return Stepped(validation=validation, trained=None)
    rng = generator("batches", data.recipe.seed, visit.site.name, request.round)
    before = memories.recall(visit.folder, request.remembered)
    trained, memory = train_locally(learner, plan, before, rng)
    if plan.needs_memory:
        memories.remember(visit.folder, request.round, memory, keep=request.remembered)
    return Stepped(validation=validation, trained=trained)


@TRAINING.answers(Validate)
def validate(visit: Visit, request: Validate) -> Validated:
    val = open_prepared(visit.folder).val
    logits = _learner(visit, request.parameters, Scaling.identity(val.rows.width)).logits(val)
    grid = LossGrid.over(logits, val.labels, request.class_weights)
    return Validated(tally=tally(logits, val.labels), grid=grid)


@TRAINING.answers(Finish)
def finish(visit: Visit, request: Finish) -> Tested:
    tested = score_and_keep(visit, request)
    memories.forget(visit.folder)
    release_rows(visit.folder)
    return tested


def _learner(visit: Visit, parameters: Tensors, scaling: Scaling) -> "HeadLearner | NetworkLearner":
    data = open_prepared(visit.folder)
    if data.recipe.scope == "head":
        return HeadLearner(parameters, scaling, data.train)
    from fedretina.encoders.network import Network
    from fedretina.learning.network_learner import NetworkLearner

    pipeline = data.cache.pipeline
    network = Network.load(data.cache.backbone, visit.site.device, pipeline.pooling)
    return NetworkLearner(network, data.recipe, pipeline, parameters, scaling, data.train)
