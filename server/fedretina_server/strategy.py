"""What a strategy is, and how one is found by its name."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Protocol, TypeVar

from fedretina.core.errors import InputError
from fedretina.settings.strategies import LOCAL_STEPS, STRATEGIES, Needs
from fedretina_server import strategies
from fedretina_server.training import Fitted, Training


class Strategy(Protocol):
    def fit(self, training: Training) -> Fitted: ...


S = TypeVar("S", bound=type[Strategy])
_CLASSES: dict[str, type[Strategy]] = {}


def strategy(name: str, needs: Needs | None = None) -> Callable[[S], S]:
    """Declares a class as `--strategy NAME`. A built-in one has its needs in `STRATEGIES`."""

    def declare(kind: S) -> S:
        _CLASSES[name], STRATEGIES[name] = kind, needs or STRATEGIES[name]
        return kind

    return declare


def strategy_named(name: str) -> Strategy:
    for module in pkgutil.iter_modules(strategies.__path__):
        importlib.import_module(f"{strategies.__name__}.{module.name}")
    return _CLASSES[name]() if name in _CLASSES else _users_own(name)


def is_built_in(own: Strategy) -> bool:
    return type(own).__module__.startswith(f"{strategies.__name__}.")


def declared_needs(own: Strategy) -> Needs:
    """Those of the nearest declared strategy that it derives from."""
    declared = {kind: STRATEGIES[name] for name, kind in _CLASSES.items()}
    return next((declared[kind] for kind in type(own).__mro__ if kind in declared), LOCAL_STEPS)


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
