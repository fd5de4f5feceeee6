"""Runs federations inside the test's own process, where the subject is not Flower."""

import json
import tempfile
from pathlib import Path

import safetensors.numpy

from fedretina.progress import silent
from fedretina.settings.layers import compose
from fedretina_simulation.in_process import run_in_process
from fedretina_simulation.local_runs import run_locally, scratch_folder
from fedretina_simulation.sites import federated_sites


def federate(parent, data, *, sites=None, runner=run_in_process, **options):
    settings = compose({"data": data, **options})
    run = Path(tempfile.mkdtemp(dir=parent))
    with scratch_folder() as scratch:
        run_locally(runner, settings, sites or federated_sites(settings), scratch, run, silent)
    return run


def weights(run):
    return safetensors.numpy.load_file(run / "model.safetensors")


def head(run):
    return weights(run)["head.weight"]


def metrics(run):
    return json.loads((run / "metrics.json").read_text())
