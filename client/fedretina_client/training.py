"""What a training site does for each request."""

import numpy as np

from fedretina.data.manifest import SPLITS, labels_of
from fedretina.errors import OtherWeightsError
from fedretina.features.cache import FeatureCache
from fedretina.learning.head import Head
from fedretina.learning.scaling import FeatureSums
from fedretina.learning.sgd import train_head
from fedretina.metrics.summary import summarize, tally
from fedretina.models.weights import pretrained
from fedretina.protocol.messages import (
    Census,
    Describe,
    Finish,
    Moments,
    Prepare,
    Step,
    Stepped,
    Tested,
)
from fedretina.seeding import generator
from fedretina_client.prepared import Frozen, open_prepared
from fedretina_client.service import Service, Visit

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
    manifest = site.manifest(recipe)
    cache = FeatureCache(backbone, recipe.preprocess, recipe.precision)
    cache.fill(manifest.pictures(), site.device)
    Frozen(recipe=recipe, backbone_path=str(backbone.path), manifest=manifest).save(visit.folder)
    train, val, test = (
        np.bincount(labels_of(manifest.of_split(split)), minlength=len(recipe.classes))
        for split in SPLITS
    )
    return Census(
        fingerprint=backbone.spec.fingerprint,
        train=train,
        val=val,
        test=test,
        synthetic=any(picture.synthetic for picture in manifest.pictures()),
        notes=manifest.notes,
    )


@TRAINING.answers(Describe)
def describe(visit: Visit, request: Describe) -> Moments:
    return Moments(features=FeatureSums.over(open_prepared(visit.folder).train.rows))


@TRAINING.answers(Step)
def step(visit: Visit, request: Step) -> Stepped:
    data = open_prepared(visit.folder)
    logits = request.scaling.fold(Head.of(request.parameters)).logits(data.val.rows)
    trained = None
    if request.plan:
        rng = generator("batches", data.recipe.seed, visit.site.name, request.round)
        trained = train_head(request.parameters, data.train, request.scaling, request.plan, rng)
    return Stepped(validation=tally(logits, data.val.labels), trained=trained)


@TRAINING.answers(Finish)
def finish(visit: Visit, request: Finish) -> Tested:
    data = open_prepared(visit.folder)
    logits = request.scaling.fold(Head.of(request.parameters)).logits(data.test.rows)
    return Tested(
        shared=summarize(
            logits,
            data.test.labels,
            data.test_patients,
            seed=data.recipe.seed,
            threshold=request.threshold,
        )
    )
