"""`site preview`: the replies that this site would give, made from its own images and not sent."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedretina.core.errors import DataError
from fedretina.core.progress import Progress
from fedretina.core.records import Array, Record
from fedretina.core.seeding import generator
from fedretina.data.manifest import labels_of, patients_of
from fedretina.features.samples import shifted_views
from fedretina.learning.examples import class_weights
from fedretina.learning.head import Head
from fedretina.learning.local import LocalPlan
from fedretina.learning.model import ModelCard
from fedretina.learning.scope import tuned_tensors
from fedretina.metrics.summary import Summary, summarize
from fedretina.protocol import messages
from fedretina.protocol.failures import Failure
from fedretina.settings.pipeline import CLEAN
from fedretina.settings.policy import Policy
from fedretina.settings.recipe import SOLVERS, Recipe
from fedretina.settings.tasks import TASKS
from fedretina_client import training
from fedretina_client.deployment.folder import SiteFolder
from fedretina_client.deployment.gate import site_config
from fedretina_client.deployment.readiness import backbone_of, images_of, usual_recipes
from fedretina_client.groups import large_groups
from fedretina_client.prepared import cache_for, fill_cache
from fedretina_client.service import Visit

_RUN_ID = "0" * 32


@dataclass(frozen=True)
class Example:
    when: str
    reply: Record
    remarks: tuple[str, ...] = ()


def preview(folder: SiteFolder, progress: Progress) -> dict[str, list[Example]]:
    """Under a heading for each task and model. The counts are those of the default split."""
    policy, sections = folder.policy(), {}
    for recipe in usual_recipes(policy, folder.kit()):
        heading = f"Task {recipe.task} ({', '.join(recipe.classes)})"
        if policy.role == "robustness":
            sections[heading] = [_robustness(policy, recipe, progress)]
            continue
        with tempfile.TemporaryDirectory() as state:
            site = site_config(folder, policy, recipe.model)
            visit = Visit(replace(site, state=Path(state), results=None), _RUN_ID)
            sections[f"{heading}, model {recipe.model}"] = [
                *_training(policy, visit, recipe, progress)
            ]
    refusal = Failure(code="refused", rule="scopes")
    return sections | {"In place of any reply": [Example("If the site fails or refuses", refusal)]}


def _training(
    policy: Policy, visit: Visit, recipe: Recipe, progress: Progress
) -> Iterator[Example]:
    backbone = backbone_of(policy, recipe.model)
    fill_cache(backbone, recipe, images_of(policy, recipe, progress), policy.device, progress)
    census = training.prepare(
        visit, messages.Prepare(recipe=recipe, fingerprint=backbone.spec.fingerprint)
    )
    if not census.train.any():
        raise DataError(" ".join(["This site would train on nothing.", *census.notes]))
    yield Example("Once, when a run begins", census)

    solvers = [name for name in policy.strategies if name in SOLVERS]
    steppers = [name for name in policy.strategies if name not in SOLVERS]
    weights = class_weights(census.train, balance=True)
    second = weights if solvers and policy.second_moments else None
    moments = training.describe(visit, messages.Describe(class_weights=second))
    only = (f"`scatter` is sent only when a head is solved ({', '.join(solvers)}).",)
    yield Example("Once, before training", moments, only * (second is not None))

    # Any head will do, if it tells the images apart as a trained one does.
    scaling = moments.scaling(standardize=True)
    shape = (len(weights), len(scaling.mean))
    scaled = Head(weight=generator("preview").normal(0, 0.05, shape), bias=np.zeros(shape[0]))
    head = scaling.fold(scaled)
    if solvers:
        heads, slopes = (head,) * len(recipe.l2), "exact" in solvers
        probe = messages.Probe(heads=heads, class_weights=weights, slopes=slopes)
        only = ("`slopes` is sent only under exact.",)
        yield Example(
            f"Each round of {', '.join(solvers)}", training.probe_heads(visit, probe), only * slopes
        )
    if steppers:
        control = Head.zeros(*shape).tensors() if "scaffold" in steppers else None
        plan = LocalPlan(
            epochs=1,
            batch_size=recipe.batch_size,
            lr=recipe.lr,
            weight_decay=0,
            class_weights=weights,
            control=control,
        )
        step = messages.Step(round=1, parameters=scaled.tensors(), scaling=scaling, plan=plan)
        remarks = ["`control_change` is sent only under scaffold."] * bool(control)
        for scope in policy.scopes:
            deeper = Recipe(task=recipe.task, model=recipe.model, scope=scope)
            if count := sum(values.size for values in tuned_tensors(backbone, deeper).values()):
                remarks.append(f"With the scope {scope}, `parameters` has {count:,} more numbers.")
        yield Example(
            f"Each round of {', '.join(steppers)}", training.step(visit, step), (*remarks,)
        )

    validate = messages.Validate(parameters=head.tensors(), class_weights=weights)
    yield Example("Once or twice, after training", training.validate(visit, validate))
    card = ModelCard(
        **recipe.model_dump(include={"task", "classes", "features"}),
        run_id=_RUN_ID,
        pipeline=cache_for(backbone, recipe).pipeline,
        backbone=backbone.spec,
        threshold=None,
        synthetic=census.synthetic,
    )
    finish = messages.Finish(card=card, parameters=head.tensors(), alone=True)
    yield Example("Once, when a run ends", training.finish(visit, finish))


def _robustness(policy: Policy, recipe: Recipe, progress: Progress) -> Example:
    """The model is the coordinator's, so made-up scores stand in for its own."""
    manifest = images_of(policy, recipe, progress)
    labels, patients = labels_of(manifest.entries), patients_of(manifest.entries)
    logits = generator("preview").normal(0, 2, (len(labels), len(recipe.classes)))
    views = len([CLEAN, *shifted_views(TASKS[recipe.task].modality)])

    def summaries(rows: Array) -> tuple[Summary, ...]:
        return (
            summarize(logits[rows], labels[rows], patients[rows], seed=1, threshold=None),
        ) * views

    groups: dict[str, tuple[Summary, ...]] = {}
    notes = list(manifest.notes)
    for column in policy.group_columns:
        large, about = large_groups(manifest.entries, column, policy.min_patients)
        groups |= {name: summaries(rows) for name, rows in large.items()}
        notes += about
    reply = messages.Audited(
        views=summaries(np.arange(len(labels))),
        groups=groups,
        synthetic=any(picture.synthetic for picture in manifest.pictures()),
        notes=tuple(notes),
    )
    return Example("Once in each robustness test", reply, ("There is one view for each shift.",))
