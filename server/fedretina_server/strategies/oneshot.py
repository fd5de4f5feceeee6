"""`oneshot`: linear discriminant analysis from one set of sums per site."""

from fedretina.core.errors import InputError
from fedretina.learning.moments import discriminants
from fedretina.learning.temperature import best_candidate
from fedretina.protocol.messages import Describe, Probe
from fedretina_server.sites import total
from fedretina_server.steady import ask_members, with_steady_sites
from fedretina_server.training import Fitted, Training


class OneShot:
    """One exchange gathers the moments; a second scores every shrinkage on validation patients."""

    def fit(self, training: Training) -> Fitted:
        if refusing := [name for name, c in training.census.items() if not c.second_moments]:
            raise InputError(
                f"--strategy oneshot needs second moments, and these sites send none: "
                f"{', '.join(refusing)}. Choose exact."
            )
        return with_steady_sites(training, lambda: _solve(training))


def _solve(training: Training) -> Fitted:
    settings, weights = training.settings, training.class_weights
    training.progress("Training", 0, 1)
    moments = total(ask_members(training, Describe(class_weights=weights)))
    assert moments.scatter is not None
    scaling = moments.scaling(standardize=settings.standardize)
    scaled = discriminants(moments.scatter, scaling, weights, settings.shrinkage)
    heads = tuple(map(scaling.fold, scaled))
    request = Probe(heads=heads, class_weights=weights, slopes=False)
    grids = total(ask_members(training, request)).grids
    best = best_candidate(grids)
    record = {"round": 1, "sites": training.members, "validation": grids[best].figures()}
    training.rounds.append(record | training.sites.cost())
    training.progress("Training", 1, 1)
    chosen = {"shrinkage": settings.shrinkage[best]}
    return Fitted(parameters=heads[best].tensors(), chosen=chosen, grid=grids[best])
