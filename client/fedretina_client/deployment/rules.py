"""Decides whether a request is within a site's policy, and within the run that it approved."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from fedretina.core.records import shapes_of
from fedretina.data.manifest import column_key
from fedretina.encoders.backbone import describe, open_backbone
from fedretina.features.samples import shifted_views
from fedretina.learning.head import Head
from fedretina.learning.local import LocalPlan
from fedretina.learning.scope import backbone_part, tuned_tensors
from fedretina.protocol.failures import RefusedError, Rule
from fedretina.protocol.messages import (
    Audit,
    Describe,
    Finish,
    Prepare,
    Probe,
    Request,
    Step,
    Validate,
)
from fedretina.settings.pipeline import CLEAN, input_size
from fedretina.settings.policy import Policy
from fedretina.settings.recipe import SOLVERS, Recipe
from fedretina_client.prepared import FILE_NAME, Prepared, open_prepared, read_frozen

_SEVERITIES = range(1, 6)


def check_request(policy: Policy, run_folder: Path, request: Request[Any]) -> None:
    """Raises RefusedError. Every request meets the policy as it stands now."""
    _require(not policy.has_ended(), "until", f"The policy ended on {policy.until}.")
    role = "robustness" if isinstance(request, Audit) else "training"
    _among("role", role, [policy.role])
    prepared = (run_folder / FILE_NAME).exists()
    if isinstance(request, Audit):
        _check_audit(policy, request)
    elif isinstance(request, Prepare):
        _check_recipe(policy, request.recipe)
        same = not prepared or read_frozen(run_folder).recipe == request.recipe
        _require(same, "recipe", "The run was approved with other settings.")
    else:
        _require(prepared, "recipe", "No such run has been approved.")
        run = open_prepared(run_folder)
        _check_recipe(policy, run.recipe)
        if isinstance(request, Describe) and request.class_weights is not None:
            _require(policy.second_moments, "second-moments", "Second moments are not allowed.")
        _require(
            _belongs(request, run),
            "recipe",
            f"The run, approved as {run.recipe.strategy} with the scope {run.recipe.scope}, has "
            f"no such {type(request).__name__}.",
        )


def _check_recipe(policy: Policy, recipe: Recipe) -> None:
    _check_subject(policy, recipe.task, recipe.classes)
    _among("models", recipe.model, policy.models)
    _among("scopes", recipe.scope, policy.scopes)
    _among("strategies", recipe.strategy, policy.strategies)
    if recipe.strategy in SOLVERS:
        return
    if recipe.start == "exact":
        _among("strategies", "exact", policy.strategies)
    _at_most("max-local-epochs", recipe.local_epochs, policy.max_local_epochs)
    _at_most("max-micro-batch", recipe.micro_batch, policy.max_micro_batch)


def _check_subject(policy: Policy, task: str, classes: Sequence[str]) -> None:
    _among("tasks", task, policy.tasks)
    _among("classes", ",".join(classes), [",".join(policy.classes_of(task))])


def _check_audit(policy: Policy, audit: Audit) -> None:
    card, architecture = audit.card, audit.card.backbone.architecture
    _check_subject(policy, card.task, card.classes)
    # A stored model names its architecture, without the tag of the weights that it began with.
    _among("models", architecture.name, [model.partition(".")[0] for model in policy.models])
    if audit.group_by is not None:
        _among(
            "group-columns", column_key(audit.group_by), [*map(column_key, policy.group_columns)]
        )
    views = {CLEAN, *shifted_views(card.pipeline.modality, (), _SEVERITIES)}
    sizes = [input_size(card.pipeline.preprocess, fixed=fixed) for fixed in (True, False)]
    # The fingerprint names a folder of the cache, so it must be the true one.
    sound = (
        describe(architecture, audit.backbone) == card.backbone
        and card.pipeline.size in sizes
        and audit.head.weight.shape[:1] == (len(card.classes),)
        and views >= set(audit.views)
        and max(len(audit.views), len(audit.group_views)) <= len(views)
    )
    _require(sound, "recipe", "The model does not match its card, or a view is unknown.")


def _belongs(request: Request[Any], run: Prepared) -> bool:
    """Whether the approved strategy ever sends this request."""
    recipe = run.recipe
    stepping = recipe.strategy not in SOLVERS
    solver = recipe.start if stepping else recipe.strategy
    head = shapes_of(Head.zeros(len(recipe.classes), run.train.rows.width).tensors())
    model = head | _tuned_shapes(run.cache.backbone.path, recipe)
    match request:
        case Describe(class_weights=weights):
            return weights is None or solver in SOLVERS
        case Probe(heads=heads, slopes=slopes):
            return (
                (solver == "exact" or (solver == "oneshot" and not slopes))
                and len(heads) <= len(recipe.l2 if solver == "exact" else recipe.shrinkage)
                and all(shapes_of(each.tensors()) == head for each in heads)
            )
        case Step(parameters=parameters, plan=plan):
            return stepping and shapes_of(parameters) == model and (not plan or _fits(plan, recipe))
        case Validate(parameters=parameters):
            return shapes_of(parameters) == model
        case Finish(card=card, parameters=parameters):
            approved = run.cache.backbone.spec.architecture
            tensors = run.cache.backbone.tensors() | backbone_part(parameters)
            return (
                shapes_of(parameters) == model
                and (card.task, card.classes) == (recipe.task, recipe.classes)
                and (card.pipeline, card.features) == (run.cache.pipeline, recipe.features)
                and card.backbone == describe(approved, tensors)
            )
    return False


def _fits(plan: LocalPlan, recipe: Recipe) -> bool:
    return (
        (plan.epochs, plan.batch_size) == (recipe.local_epochs, recipe.batch_size)
        and (plan.optimizer, plan.lr) == (recipe.optimizer, recipe.lr)
        and (plan.control is not None) == (recipe.strategy == "scaffold")
    )


@lru_cache(maxsize=4)
def _tuned_shapes(backbone: Path, recipe: Recipe) -> dict[str, tuple[int, ...]]:
    return shapes_of(tuned_tensors(open_backbone(backbone), recipe))


def _among(rule: Rule, asked: str, allowed: Collection[str]) -> None:
    listed = ", ".join(allowed) or "nothing"
    _require(asked in allowed, rule, f"{asked[:200]!r} was asked for; `{rule}` allows {listed}.")


def _at_most(rule: Rule, asked: int, allowed: int) -> None:
    _require(asked <= allowed, rule, f"{asked} was asked for; `{rule}` is {allowed}.")


def _require(holds: bool, rule: Rule, reason: str) -> None:
    if not holds:
        raise RefusedError(rule, reason)
