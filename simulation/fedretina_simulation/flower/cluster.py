"""An existing Ray cluster, whose nodes see the images and the cache under the same paths."""

import logging
import math
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fedretina.core.errors import DataError, InputError, RunError
from fedretina.core.progress import Progress
from fedretina.features.cache import FeatureCache, Layer, Sample
from fedretina.imaging.picture import Picture
from fedretina_simulation.flower.ray_engine import worker_environment

Node = dict[str, Any]
# Each share of the work loads the backbone anew, which takes about as long as a hundred images.
_LARGEST_SHARE = 4096
_SHARES_PER_NODE = 4


def connect(address: str) -> None:
    target = urlsplit(f"//{address}")
    try:
        # Ray itself would go on trying for minutes.
        socket.create_connection((target.hostname, target.port or 0), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"--ray-address {address} cannot be reached ({error}). Give the address that "
            "`ray start --head` printed."
        ) from None
    os.environ.update(worker_environment())
    ray.init(
        address,
        runtime_env={"env_vars": worker_environment()},
        log_to_driver=False,
        logging_level=logging.ERROR,
    )


@contextmanager
def connected(address: str, shared: Sequence[Path]) -> Iterator[list[Node]]:
    """The nodes that have cores, once each has shown that it sees these paths."""
    connect(address)
    try:
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        _check_shared(nodes, shared)
        yield nodes
    except RayError as error:
        raise RunError(f"The Ray cluster failed: {str(error).strip().splitlines()[-1]}") from None
    finally:
        ray.shutdown()


def fill_on(
    nodes: Sequence[Node],
    cache: FeatureCache,
    samples: Sequence[Sample],
    layers: Sequence[Layer],
    device: str,
    progress: Progress,
) -> None:
    """Every node takes one share at a time, and works on it with all its cores."""
    by_picture: dict[Picture, list[Sample]] = {}
    for sample in samples:
        by_picture.setdefault(sample[0], []).append(sample)
    groups = list(by_picture.values())
    size = min(math.ceil(len(groups) / len(nodes) / _SHARES_PER_NODE) or 1, _LARGEST_SHARE)
    shares = [groups[start : start + size] for start in range(0, len(groups), size)]
    idle, done = list(nodes), 0
    busy: dict[Any, tuple[Node, int]] = {}
    while shares or busy:
        while idle and shares:
            node, share = idle.pop(), shares.pop()
            work = [sample for group in share for sample in group]
            busy[_on(node, _fill).remote(cache, work, layers, device)] = node, len(share)
        (finished,), _ = ray.wait(list(busy))
        ray.get(finished)
        node, count = busy.pop(finished)
        idle.append(node)
        done += count
        progress("Reading images on the cluster", done, len(groups))


def _on(node: Node, function: Any) -> Any:
    # It reserves no core, since a study's idle workers may be holding them all.
    where = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=where)


def _fill(cache: FeatureCache, samples: list[Sample], layers: list[Layer], device: str) -> None:
    # The launcher then tries what is left itself, and lists every unreadable file at once.
    with suppress(DataError):
        cache.fill(samples, device, layers=layers)


def _check_shared(nodes: Sequence[Node], paths: Sequence[Path]) -> None:
    if not nodes:
        raise InputError("--ray-address names a cluster without cores. Add a node to it.")
    for node in nodes:
        if absent := ray.get(_on(node, _absent).remote(paths)):
            raise InputError(
                f"The Ray node {node['NodeManagerHostname']} does not see {absent[0]}. Put the "
                "images, --out and FEDRETINA_CACHE on a file system that all nodes share."
            )


def _absent(paths: Sequence[Path]) -> list[Path]:
    return [path for path in paths if not path.exists()]
