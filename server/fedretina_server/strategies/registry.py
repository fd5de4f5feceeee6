"""Strategies by name."""

from collections.abc import Callable, Mapping

from fedretina_server.strategies.fedavg import FedAvg
from fedretina_server.strategies.fedprox import FedProx
from fedretina_server.training import Strategy

_STRATEGIES: Mapping[str, Callable[[], Strategy]] = {"fedavg": FedAvg, "fedprox": FedProx}


def strategy_named(name: str) -> Strategy:
    return _STRATEGIES[name]()
