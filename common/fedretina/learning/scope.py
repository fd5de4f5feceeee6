"""Which of a backbone's tensors a recipe trains, and what that training reads."""

from fedretina.core.errors import InputError
from fedretina.core.records import Tensors
from fedretina.encoders.backbone import POSITIONS, PREFIX, Backbone
from fedretina.features.cache import Layer
from fedretina.settings.recipe import Recipe

RUNNING_MEAN, RUNNING_VARIANCE = ".running_mean", ".running_var"


def input_layer(recipe: Recipe) -> Layer:
    """The deepest point of the network that training leaves unchanged, and so can cache."""
    if recipe.scope == "head":
        return "features"
    unchanged = recipe.scope == "last-block" and recipe.batchnorm == "frozen" and not recipe.augment
    return "activations" if unchanged else "pixels"


def is_statistic(name: str) -> bool:
    return name.endswith((RUNNING_MEAN, RUNNING_VARIANCE))


def tuned_tensors(backbone: Backbone, recipe: Recipe) -> Tensors:
    """The backbone's share of a round's parameters, as it starts."""
    if recipe.scope == "head":
        return {}
    architecture, tensors = backbone.spec.architecture, backbone.tensors()
    if recipe.scope == "last-block" and architecture.pools_itself:
        raise InputError(
            f"--scope last-block cannot cut {architecture.name}: no encoder describes its "
            "family. Use --scope head or all."
        )

    def tuned(name: str) -> bool:
        if name == POSITIONS and architecture.patch > 1:
            return False
        in_batchnorm = name.rpartition(".")[0] + RUNNING_MEAN in tensors
        if in_batchnorm and recipe.batchnorm == "frozen":
            return False
        return recipe.scope == "all" or name in architecture.last_block or is_statistic(name)

    return {PREFIX + name: values for name, values in tensors.items() if tuned(name)}


def backbone_part(parameters: Tensors) -> Tensors:
    return {k.removeprefix(PREFIX): v for k, v in parameters.items() if k.startswith(PREFIX)}
