"""Strategies by name."""

import os
import pkgutil
import sys
from collections.abc import Callable, Mapping

from fedretina.core.errors import InputError
from fedretina_server.strategies.exact import Exact
from fedretina_server.strategies.fedavg import FedAvg
from fedretina_server.strategies.fedprox import FedProx
from fedretina_server.strategies.oneshot import OneShot
from fedretina_server.strategies.scaffold import Scaffold
from fedretina_server.training import Strategy

_STRATEGIES: Mapping[str, Callable[[], Strategy]] = {
    "exact": Exact,
    "oneshot": OneShot,
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "scaffold": Scaffold,
}


def strategy_named(name: str) -> Strategy:
    return _STRATEGIES[name]() if name in _STRATEGIES else _users_own(name)


def _users_own(name: str) -> Strategy:
    # Last on the path, the working folder can shadow no installed module.
    if (here := os.getcwd()) not in sys.path:  # noqa: PTH109
        sys.path.append(here)
    try:
        strategy: Strategy = pkgutil.resolve_name(name)()
    except Exception as error:
        raise InputError(
            f"--strategy {name} cannot be loaded ({type(error).__name__}: {error}). Name a class "
            "without arguments, in a module that is installed or in the working folder."
        ) from error
    if not callable(getattr(strategy, "fit", None)):
        raise InputError(f"--strategy {name} is no strategy. Derive it from FedAvg.")
    return strategy
