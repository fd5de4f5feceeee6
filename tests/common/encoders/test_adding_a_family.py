"""A new family is one file. Each case has a process of its own, since a family stays known."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import fedretina
from clinic_files import identify
from fedretina.learning.model import logits_of
from fedretina.results.model_file import open_model
from guide import documented
from local import weights
from random_models import random_classifier, random_model

PROGRAM = """
import json, sys
from pathlib import Path
import numpy as np
from clinic_files import identify
from fedretina.learning.model import logits_of
from fedretina.results.model_file import open_model
from fedretina.settings.run import compose
from fedretina_simulation.local_runs import train

options, pictures = json.loads(sys.argv[1]), identify([Path(sys.argv[2])])
train(compose(options), Path("head"))
train(compose(options | {"scope": "last-block", "strategy": "fedavg", "rounds": 1}), Path("tuned"))
np.save("uncut.npy", logits_of(open_model(Path("model.safetensors")), pictures, "cpu"))
"""
NAME = "test_efficientnet"


@pytest.mark.parametrize("place", ["folder", "plugin"])
def test_one_file_adds_a_family(cli, oct_sites, tmp_path, empty_cache, place):
    # Stored, and cached, while the family is unknown.
    uncut, scan = random_model(tmp_path, NAME), next(oct_sites[2].rglob("*.jpeg"))
    assert uncut.card.backbone.architecture.pools_itself
    before = logits_of(uncut, identify([scan]), "cpu")
    shutil.rmtree(empty_cache / "features")

    library, environment = tmp_path / "library", dict(os.environ)
    environment["PYTHONPATH"] = os.pathsep.join([str(library), *sys.path])
    if place == "folder":
        package = shutil.copytree(Path(fedretina.__file__).parent, library / "fedretina")
        file = package / "encoders" / "families" / "efficientnet.py"
    else:
        environment["FEDRETINA_PLUGINS"] = str(file := tmp_path / "efficientnet.py")
    file.write_text(documented("efficientnet.py"))
    options = {"data": [str(oct_sites[2])], "model": NAME, "weights": "random.pt"}
    command = [sys.executable, "-c", PROGRAM, json.dumps(options), scan]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    np.testing.assert_array_equal(np.load(tmp_path / "uncut.npy"), before)
    timms = random_classifier(NAME, 0)
    blocks = [block for stage in timms.blocks for block in stage]
    with torch.no_grad():
        values, widths = timms.conv_stem(torch.zeros(1, 3, 64, 64)), []
        for block in blocks[:-1]:
            widths.append((values := block(values)).shape[1])
    head, tuned = weights(tmp_path / "head"), weights(tmp_path / "tuned")
    assert head["head.weight"].shape[1] == sum(widths[-4:]) + timms.num_features
    changed = {key for key in head if not np.array_equal(head[key], tuned[key])}
    trained = {key.split(".", 1)[1] for key in changed if "running" not in key}
    last = f"blocks.{len(timms.blocks) - 1}.0."
    assert {f"{last}conv_pw.weight", "conv_head.weight"} <= trained
    assert all(key.startswith((last, "conv_head", "bn2", "weight", "bias")) for key in trained)

    # This process does not know the family.
    assert not open_model(tmp_path / "tuned").card.backbone.architecture.pools_itself
    status, _, errors = cli("export", tmp_path / "tuned", "--out", tmp_path / "tuned.onnx")
    assert (status, "FEDRETINA_PLUGINS" in errors) == (2, True)
