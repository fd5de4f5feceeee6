"""The commands that the release ran in a clinic's folder, and the archive of what they left.

Each result is named by its `--out`. The tests run the same commands with today's code.
"""

import csv
import io
import json
import lzma
import tarfile
from functools import cache
from pathlib import Path

import numpy as np

ARCHIVE = Path(__file__).with_name("clinic.tar.xz")
WRITTEN_IN = Path("/srv/clinic")
INPUTS = ["images", "weights"]
# Another processor rounds differently.
TOLERANCE = 1e-4

SPLIT = "--precision float32 --val-fraction 0.25 --test-fraction 0.25"
RESNET = f"--weights weights/test_resnet.safetensors {SPLIT}"
TINY = f"--model test_resnet {RESNET}"
STEPS = "--rounds 4 --batch-size 8 --lr 0.001"
OCT = "images/east images/west"

TRAINED = {
    "oct": f"train {OCT} {TINY}",
    "fundus": f"train images/city --task dr {TINY}",
    "adam": f"train {OCT} {TINY} --strategy fedavg --optimizer adam {STEPS}",
    "vit": f"train {OCT} --model test_vit --weights weights/test_vit.safetensors {SPLIT} "
    "--strategy oneshot",
}
FROM_MODELS = {
    "imported": "import weights/classifier.safetensors --model test_resnet --task dr "
    "--classes non-referable,referable --threshold 0.4",
    "evaluated-oct": "evaluate oct images/north",
    "evaluated-fundus": "evaluate fundus images/coast",
    "shifted-oct": "robustness oct images/north --shifts speckle",
    "shifted-fundus": "robustness fundus images/coast --shifts blur --severity 1,3 "
    "--group-by camera --min-group 1",
    "shifted-images": "shift images/coast --task dr --shifts blur --size 32",
    "fundus.onnx": "export fundus",
    "bundle": "federation bundle",
}
PREDICTED = {
    f"{model}.csv": f"predict {model} images/{images} --precision float32"
    for model, images in {
        "oct": "north",
        "vit": "north",
        "fundus": "coast",
        "imported": "coast",
    }.items()
}
ON_RAY = {
    "scaffold": f"simulate {OCT} {TINY} --strategy scaffold {STEPS} --workers 1",
    "exact": f"simulate images/city --task dr {TINY} --clients 2 --l2 0.03,0.3 --workers 1",
    "heterogeneity": f"study heterogeneity images/east --models test_resnet {RESNET} {STEPS} "
    "--strategies fedavg --partitions iid --clients 2 --seeds 1 --workers 1",
    "robustness": f"study robustness images/city --models test_resnet {RESNET} --scopes head",
}
DEPLOYED = {
    "deployed-exact": f"federation run train {TINY}",
    "deployed-scaffold": f"federation run train {TINY} --strategy scaffold {STEPS}",
    "deployed-shifted": "federation run robustness deployed-exact --shifts speckle",
}
COMMANDS = TRAINED | FROM_MODELS | PREDICTED | ON_RAY | DEPLOYED
INSPECT = "inspect images/untidy --json"
AT_THE_SITE = "evaluate deployed-exact images/east"

# The checkpoint after which each of these runs was killed, on its way to `killed/NAME`.
KILLED = {
    "oct": "search:3",
    "fundus": "fitted",
    "adam": "rounds:2",
    "scaffold": "rounds:2",
    "exact": "search:3",
    "deployed-scaffold": "rounds:2",
}


def command(name, out=None):
    return [*COMMANDS[name].split(), "--out", out or name]


@cache
def _decompressed():
    return lzma.decompress(ARCHIVE.read_bytes())


def unpack(folder):
    """The paths in settings files follow the move, as their owner would have to make them."""
    with tarfile.open(fileobj=io.BytesIO(_decompressed())) as archive:
        archive.extractall(folder, filter="data")
    for path in folder.rglob("*.toml"):
        path.write_text(path.read_text().replace(str(WRITTEN_IN), str(folder)))
    return folder


def read_json(path):
    return json.loads(path.read_text())


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def assert_same_predictions(rows, expected, tolerance=TOLERANCE):
    def answers(table):
        return [(Path(row["path"]).name, row["prediction"]) for row in table]

    def probabilities(table):
        return [[float(row[key]) for key in expected[0] if key.startswith("p_")] for row in table]

    assert answers(rows) == answers(expected)
    np.testing.assert_allclose(probabilities(rows), probabilities(expected), rtol=0, atol=tolerance)


def assert_same_figures(figures, expected, tolerance=TOLERANCE):
    """Without the intervals, whose rules have been corrected since."""
    assert (figures["n"], figures["confusion"]) == (expected["n"], expected["confusion"])
    for name in ("accuracy", "brier", "loss"):
        np.testing.assert_allclose(
            figures[name], expected[name], tolerance, tolerance, err_msg=name
        )
