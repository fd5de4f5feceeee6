"""The commands that train and score, for notebooks. Most return their `metrics.json`.

Their keyword arguments are the commands' options, with underscores for hyphens.
"""

import os
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from fedretina.core.offline import FLOWER_ENVIRONMENT
from fedretina.core.plugins import load_plugins
from fedretina.core.progress import silent
from fedretina.results.documents import read_metrics
from fedretina.settings.commands import RobustnessSettings, Scoring
from fedretina.settings.comparing import Comparing
from fedretina.settings.fields import validated
from fedretina.settings.run import Settings, compose
from fedretina_server.strategies.fedavg import FedAvg, FedProx
from fedretina_simulation import comparison, evaluation, local_runs
from fedretina_simulation.robustness import robustness as run_robustness
from fedretina_simulation.studies import validation, validation_tables

__all__ = [
    "FedAvg",
    "FedProx",
    "compare",
    "evaluate",
    "federation_compare",
    "federation_evaluate",
    "robustness",
    "simulate",
    "study_validation",
    "train",
]

Where = str | PathLike[str]


def simulate(
    data: Where | Sequence[Where],
    out: Where,
    *,
    overwrite: bool = False,
    resume: bool = False,
    **options: Any,
) -> dict[str, Any]:
    settings, config = _settings(data, options)
    local_runs.simulate(settings, Path(out), overwrite=overwrite, resume=resume, config=config)
    return read_metrics(Path(out))


def train(
    data: Where | Sequence[Where],
    out: Where,
    *,
    overwrite: bool = False,
    resume: bool = False,
    **options: Any,
) -> dict[str, Any]:
    settings, config = _settings(data, options)
    local_runs.train(settings, Path(out), overwrite=overwrite, resume=resume, config=config)
    return read_metrics(Path(out))


def robustness(
    run: Where,
    data: Where | Sequence[Where],
    out: Where,
    *,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    load_plugins()
    settings = validated(RobustnessSettings, options)
    run_robustness(Path(run), _folders(data), Path(out), settings, overwrite=overwrite)
    return read_metrics(Path(out))


def evaluate(
    run: Where,
    data: Where | Sequence[Where],
    out: Where,
    *,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    load_plugins()
    settings = validated(Scoring, options)
    evaluation.evaluate(Path(run), _folders(data), Path(out), settings, overwrite=overwrite)
    return read_metrics(Path(out))


def compare(
    first: Where,
    second: Where,
    data: Where | Sequence[Where],
    out: Where,
    *,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    load_plugins()
    settings, models = validated(Comparing, options), (Path(first), Path(second))
    comparison.compare(*models, _folders(data), Path(out), settings, overwrite=overwrite)
    return read_metrics(Path(out))


def federation_evaluate(
    run: Where,
    out: Where,
    *,
    folder: Where = "federation",
    sites: str | Sequence[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    return _at_sites("evaluate", Path(run), Path(out), Path(folder), sites, overwrite, options)


def federation_compare(
    first: Where,
    second: Where,
    out: Where,
    *,
    folder: Where = "federation",
    sites: str | Sequence[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    models = Path(first), Path(second)
    return _at_sites("compare", models, Path(out), Path(folder), sites, overwrite, options)


def study_validation(
    data: Where | Sequence[Where], out: Where, *, overwrite: bool = False, **options: Any
) -> pd.DataFrame:
    """The table of `results.csv`."""
    load_plugins()
    preset, config = options.pop("preset", None), options.pop("config", None)
    given, config = {**options, "data": _folders(data)}, Path(config) if config else None
    study = validation.study_validation(given, Path(out), preset, config, overwrite=overwrite)
    return pd.DataFrame(validation_tables.results(study))


def _at_sites(
    command: str,
    models: Path | tuple[Path, Path],
    out: Path,
    folder: Path,
    sites: str | Sequence[str] | None,
    overwrite: bool,
    options: Mapping[str, Any],
) -> dict[str, Any]:
    # Flower reads these as it is imported.
    os.environ.update(FLOWER_ENVIRONMENT)
    from fedretina_server.deployment import runs
    from fedretina_server.deployment.folder import FederationFolder

    load_plugins()
    federation = FederationFolder.open(folder)
    listed = sites if sites is None or isinstance(sites, str) else ",".join(sites)
    asked = federation, runs.scoring_roster(federation, listed), options
    getattr(runs, command)(*asked, models, out, overwrite=overwrite, progress=silent)
    return read_metrics(out)


def _settings(
    data: Where | Sequence[Where], options: Mapping[str, Any]
) -> tuple[Settings, Path | None]:
    load_plugins()
    given = {**options, "data": _folders(data)}
    preset, config = given.pop("preset", None), given.pop("config", None)
    config = Path(config) if config else None
    return compose(given, preset=preset, config=config), config


def _folders(data: Where | Sequence[Where]) -> list[Path]:
    return [Path(each) for each in ([data] if isinstance(data, str | PathLike) else data)]
