"""Runs federations inside the test's own process, where the subject is not Flower."""

import json
import tempfile
from pathlib import Path

import safetensors.numpy

from fedretina.core.progress import silent
from fedretina.results.folder import resumable
from fedretina.settings.run import compose
from fedretina_simulation.local_runs import run_locally
from fedretina_simulation.runners import in_this_process
from fedretina_simulation.sites import federated_sites


def federate(parent, data, *, sites=None, runner=in_this_process, out=None, **options):
    """With `out`, it resumes an unfinished run there."""
    settings = compose({"data": data, **options})
    run = out or Path(tempfile.mkdtemp(dir=parent))
    with resumable(run, resume=True) as workspace:
        run_locally(runner, settings, sites or federated_sites(settings), workspace, silent)
    return run


def weights(run):
    """Those that the predictions depend on."""
    tensors = safetensors.numpy.load_file(run / "model.safetensors")
    return {name: values for name, values in tensors.items() if not name.startswith("familiar.")}


def head(run):
    return weights(run)["head.weight"]


def metrics(run):
    return json.loads((run / "metrics.json").read_text())
